/* The schemas of the methods' parameters and results, as C strings for rpc.discover. */
    .section .rodata
    .globl job_schemas, policy_schemas
    .hidden job_schemas, policy_schemas
job_schemas:
    .incbin "executor/session/rpc/schemas.json"
    .byte 0
policy_schemas:
    .incbin "executor/session/rpc/schemas_policy.json"
    .byte 0
    .section .note.GNU-stack, "", %progbits
