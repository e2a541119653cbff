#include "executor/observer/stacks/unwind.h"

#define DEPTH_MAX 256
#define SCAN_BYTES (64 * KIB)
#define RESTARTS_MAX 4

#ifdef __x86_64__
#define FP_REGISTER 6
#define SP_REGISTER 7
#define ADDRESS_BITS UINT64_MAX
#else
#define FP_REGISTER 29
#define SP_REGISTER 31
/* Pointer authentication signs a return address in the bits above these. */
#define ADDRESS_BITS ((UINT64_C(1) << 48) - 1)
#endif
#define LR_REGISTER 30 /* only arm64 has one */

struct unwinding {
    struct target *target;
    frame_visitor *visit;
    void *argument;
    uint64_t pc, sp, fp, lr; /* to start from; then of the last frame */
    int depth;
    bool is_complete;
};

#ifdef __x86_64__
/* What the instruction that ends at `address` calls, if it is a direct call; else 0. */
static uint64_t direct_callee(struct target *target, uint64_t address)
{
    enum {
        CALL = 0xe8,
        CALL_BYTES = 5
    };

    return target_u8(target, address - CALL_BYTES) == CALL
               ? address + (uint64_t)(int32_t)target_u32(target, address - sizeof(int32_t))
               : 0;
}

/*
 * /proc gives no frame pointer, without which unoptimised code cannot be unwound. So look up the
 * stack for the return address of a call to this very function. The caller's frame pointer is saved
 * just below it.
 */
static bool find_caller(struct unwinding *unwinding)
{
    struct target *target = unwinding->target;
    Dwfl_Module *module = dwfl_addrmodule(target->dwfl, unwinding->pc);
    GElf_Off offset;

    if (!module ||
        !dwfl_module_addrinfo(module, unwinding->pc, &offset, &(GElf_Sym){0}, NULL, NULL, NULL))
        return false;
    for (uint64_t slot = unwinding->sp; slot - unwinding->sp < SCAN_BYTES; slot += WORD_BYTES) {
        uint64_t word = target_word(target, slot);

        if (dwfl_addrmodule(target->dwfl, word) == module &&
            direct_callee(target, word) == unwinding->pc - offset) {
            unwinding->pc = word - 1;
            unwinding->sp = slot + WORD_BYTES;
            unwinding->fp = target_word(target, slot - WORD_BYTES);
            return true;
        }
    }
    return false;
}
#else
#define INSTRUCTION_BYTES 4
#define IS_BL(instruction) ((instruction) >> 26 == 0x25)
#define IS_BLR(instruction) (((instruction)&0xfffffc1f) == 0xd63f0000)
#define IS_BTI_C(instruction) ((instruction) == 0xd503245f)
#define IS_ADRP_X16(instruction) (((instruction)&0x9f00001f) == 0x90000010)
#define IS_LDR_X17_X16(instruction) (((instruction)&0xffc003ff) == 0xf9400211)
#define FRAME_BYTES_MAX MIB
#define CALLER_BYTES_MAX (8 * KIB)
#define LEAF_BYTES_MAX 512

/* Where an entry of the PLT leads. Any other code is itself. */
static uint64_t follow_plt(struct target *target, uint64_t address)
{
    uint64_t at = address + (IS_BTI_C(target_u32(target, address)) ? INSTRUCTION_BYTES : 0);
    uint32_t adrp = target_u32(target, at), ldr = target_u32(target, at + INSTRUCTION_BYTES);

    if (!IS_ADRP_X16(adrp) || !IS_LDR_X17_X16(ldr))
        return address;
    int64_t pages = (int64_t)((int32_t)(adrp >> 5 << 13) >> 11) + (adrp >> 29 & 3);
    uint64_t page = ((at >> 12) + (uint64_t)pages) << 12;

    return target_word(target, page + (ldr >> 10 & 0xfff) * WORD_BYTES);
}

/* What the instruction that ends at `address` calls, if it is a direct call; else 0. */
static uint64_t direct_callee(struct target *target, uint64_t address)
{
    uint64_t at = address - INSTRUCTION_BYTES;
    uint32_t instruction = target_u32(target, at);

    return IS_BL(instruction)
               ? follow_plt(target, at + (uint64_t)((int32_t)(instruction << 6) / 16))
               : 0;
}

/* The innermost frame record: a frame pointer, and then a return address. 0 if there is none. */
static uint64_t find_record(struct target *target, uint64_t sp)
{
    for (uint64_t slot = sp; slot - sp < SCAN_BYTES; slot += WORD_BYTES) {
        uint64_t next = target_word(target, slot);

        if (next <= slot || next - slot > FRAME_BYTES_MAX)
            continue;
        uint64_t link = target_word(target, slot + WORD_BYTES) & ADDRESS_BITS;
        uint32_t call = target_u32(target, link - INSTRUCTION_BYTES);

        if (IS_BL(call) || IS_BLR(call))
            return slot;
    }
    return 0;
}

/*
 * The return address of the call, in `function`, to the code at `pc`; or 0. Of several such calls
 * any will do within a library, whose lines are not shown.
 */
static uint64_t find_call(struct target *target, uint64_t function, uint64_t pc)
{
    Dwfl_Module *module = dwfl_addrmodule(target->dwfl, function);
    uint64_t found = 0, nearest = LEAF_BYTES_MAX;
    bool is_ambiguous = false;
    GElf_Sym symbol;
    GElf_Off offset;

    if (!module || !dwfl_module_addrinfo(module, function, &offset, &symbol, NULL, NULL, NULL) ||
        offset != 0)
        return 0;
    for (offset = INSTRUCTION_BYTES; offset <= MIN(symbol.st_size, CALLER_BYTES_MAX);
         offset += INSTRUCTION_BYTES) {
        uint64_t distance = pc - direct_callee(target, function + offset);

        if (distance > nearest)
            continue;
        is_ambiguous = found && distance == nearest;
        nearest = distance;
        found = function + offset;
    }
    return is_ambiguous && module != dwfl_addrmodule(target->dwfl, pc) ? 0 : found;
}

/*
 * /proc gives neither the frame pointer nor the link register, where a leaf function keeps its
 * return address. The innermost record is then the caller's, and tells which function that is.
 * Failing that, go on from the function that the record returns to.
 */
static bool find_caller(struct unwinding *unwinding)
{
    struct target *target = unwinding->target;
    uint64_t record = unwinding->depth == 1 ? find_record(target, unwinding->sp) : 0;

    if (!record)
        return false;
    uint64_t link = target_word(target, record + WORD_BYTES) & ADDRESS_BITS;
    uint64_t call = find_call(target, direct_callee(target, link), unwinding->pc);

    unwinding->pc = (call ?: link) - 1;
    /* gcc puts the record at the bottom of the frame, and clang's frames do not depend on sp. */
    unwinding->sp = unwinding->fp = call ? record : target_word(target, record);
    unwinding->lr = 0;
    return true;
}
#endif

static int take_frame(Dwfl_Frame *frame, void *argument)
{
    struct unwinding *unwinding = argument;
    Dwarf_Word fp = 0;
    bool is_exact;
    Dwarf_Addr pc;

    if (!dwfl_frame_pc(frame, &pc, &is_exact) ||
        dwfl_frame_reg(frame, SP_REGISTER, &unwinding->sp) != 0)
        return DWARF_CB_ABORT;
    dwfl_frame_reg(frame, FP_REGISTER, &fp);
    unwinding->pc = pc - !is_exact;
    unwinding->is_complete = !unwinding->visit(unwinding->argument, unwinding->pc, fp) ||
                             ++unwinding->depth >= DEPTH_MAX;
    return unwinding->is_complete ? DWARF_CB_ABORT : DWARF_CB_OK;
}

/* To libdw there is one thread, which starts wherever the unwinding stands. */
#define ONLY_THREAD 1

static pid_t next_thread(Dwfl *dwfl, void *argument, void **thread_argument)
{
    bool is_first = !*thread_argument;

    (void)dwfl;
    *thread_argument = argument;
    return is_first ? ONLY_THREAD : 0;
}

static bool read_word(Dwfl *dwfl, Dwarf_Addr address, Dwarf_Word *word, void *argument)
{
    bool is_read = target_read(((struct unwinding *)argument)->target, address, word, sizeof *word);

    (void)dwfl;
    *word &= ADDRESS_BITS;
    return is_read;
}

static bool set_registers(Dwfl_Thread *thread, void *argument)
{
    const struct unwinding *unwinding = argument;

    dwfl_thread_state_register_pc(thread, unwinding->pc);
    return dwfl_thread_state_registers(thread, SP_REGISTER, 1, &unwinding->sp) &&
           (!unwinding->fp ||
            dwfl_thread_state_registers(thread, FP_REGISTER, 1, &unwinding->fp)) &&
           (!unwinding->lr || dwfl_thread_state_registers(thread, LR_REGISTER, 1, &unwinding->lr));
}

void unwind_thread(struct target *target, const struct stack_thread *thread, frame_visitor *visit,
                   void *argument)
{
    static const Dwfl_Thread_Callbacks callbacks = {
        .next_thread = next_thread,
        .memory_read = read_word,
        .set_initial_registers = set_registers,
    };
    static struct unwinding unwinding; /* libdw keeps its address */
    int restarts = 0;

    if (!thread->pc ||
        (dwfl_pid(target->dwfl) != ONLY_THREAD &&
         !dwfl_attach_state(target->dwfl, NULL, ONLY_THREAD, &callbacks, &unwinding)))
        return;
    unwinding = (struct unwinding){
        target, visit, argument, thread->pc, thread->sp, thread->fp, thread->lr & ADDRESS_BITS,
        0,      false};
    do
        dwfl_getthread_frames(target->dwfl, ONLY_THREAD, take_frame, &unwinding);
    while (!unwinding.is_complete && restarts++ < RESTARTS_MAX && find_caller(&unwinding));
}
