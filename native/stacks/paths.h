/* What a code object's file is called in a trace, and whose code it is. Any thread may ask. */
#ifndef MXPROF_PATHS_H
#define MXPROF_PATHS_H

#include "api.h"

/* `globals` is the address of the dictionary that the code runs in. */
enum code_owner path_owner(const char *filename, uintptr_t globals);
/* Whether it is IPython's plumbing, though it says nothing of whose thread runs it. */
bool path_is_shells_helper(const char *filename, const char *function);

#endif
