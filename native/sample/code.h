/* Names the code objects that samples find. The sampler holds no reference to them, so any may be
 * freed, and its address used again, at any moment. For the sampler's thread alone. */
#ifndef MXPROF_CODE_H
#define MXPROF_CODE_H

#include "stacks/tree.h"

struct code {
    uint32_t function;
    uint32_t frame_size; /* in bytes of the thread's data stack, since Python 3.11 */
    /* The rest is for code.c. */
    uintptr_t address;
    uint64_t fingerprint, checked_in_round, read_in_round;
    uint32_t first_line, last_instruction, last_line;
    bool is_short_lived; /* as a module's body is, or what `exec` makes */
    size_t table_size;
    uint8_t table[];
};

/* Forgets, and does not free, what the parent's sampler may have been changing at a fork. */
void codes_begin(void);
/* Call it before each round of samples. */
void codes_next_round(void);

/* NULL where no live code object is there. The result lasts until the next round. */
struct code *code_at(uintptr_t address, uintptr_t globals);
/* `instruction` is as the frame has it. */
uint32_t code_line_of(struct code *code, uint32_t instruction);

#endif
