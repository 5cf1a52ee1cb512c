/* Reads the stack of a Python thread that goes on running. For the sampler's thread alone. */
#ifndef MXPROF_WALK_H
#define MXPROF_WALK_H

#include <stdint.h>

/* 0 where the thread runs no Python, or its stack changed under every attempt. */
uint32_t walk_stack(uintptr_t thread_state);

#endif
