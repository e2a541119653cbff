/* The launcher, as a whole program inside the daemon. */
    .section .rodata.launcher_image, "a"
    .global launcher_image, launcher_image_end
    .hidden launcher_image, launcher_image_end
launcher_image:
    .incbin "obj/launcher.stripped"
launcher_image_end:

    .section .note.GNU-stack, "", %progbits

/* Without its note, this object would turn off control-flow protection for the whole program. */
#ifdef __CET__
#include <cet.h>
#endif
