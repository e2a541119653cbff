/* The numbers that the daemon and its clients must agree on. docs/rpc.md gives their meanings. */
#pragma once

enum rpc_code {
    RPC_PARSE_ERROR = -32700,
    RPC_INVALID_REQUEST = -32600,
    RPC_NO_METHOD = -32601,
    RPC_INVALID_PARAMS = -32602,
    RPC_INTERNAL_ERROR = -32603,
    RPC_NOT_FOUND = -32001,
    RPC_FORBIDDEN = -32002,
    RPC_WRONG_STATE = -32003,
    RPC_LIMIT = -32004,
    RPC_TRANSFER_FAILED = -32005,
};

/* Exit statuses, as timeout(1) has them where it has one. */
#define EXIT_STALLED 123
#define EXIT_OUT_OF_TIME 124
#define EXIT_ERROR 125 /* Sandglass's own: a usage error, a refusal, or no daemon to be had */
#define EXIT_SIGNAL_BASE 128
