/* Reads the stack of a Python thread that goes on running. For the sampler's thread alone. */
#ifndef MXPROF_WALK_H
#define MXPROF_WALK_H

#include <stdbool.h>
#include <stdint.h>

/* False where the stack changed under every attempt. `*stack` is 0 where the thread runs no Python.
 */
bool walk_stack(uintptr_t thread_state, uint32_t *stack);

#endif
