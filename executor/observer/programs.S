/* The compiled eBPF programs, as bytes for libbpf to load. */
#ifdef __x86_64__
#include <cet.h>
#endif

	.section .rodata.sampler_object, "a"
	.balign 8
	.globl sampler_object_start, sampler_object_end
	.hidden sampler_object_start, sampler_object_end
sampler_object_start:
	.incbin "sampler.bpf.o"
sampler_object_end:

	.section .note.GNU-stack, "", %progbits
