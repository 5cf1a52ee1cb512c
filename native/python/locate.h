/* Finds the calling Python stack, and the user's line on it. Every function needs the GIL. */
#ifndef MXPROF_LOCATE_H
#define MXPROF_LOCATE_H

#include "python/interpreter.h"
#include "record/record.h"

struct location {
    uint64_t src : ORIGIN_ID_BITS, stack : ORIGIN_ID_BITS;
    uint64_t via : ORIGIN_ID_BITS; /* the outermost MXNet function below that line */
};

/* `classify(frame)` gives an owner, plus a text id times OWNER_KINDS; `describe(code, line)` gives
 * a text id; `identify(frame)` gives a function's id, and is None where stacks are off. Each is
 * asked once for a piece of code. */
bool locate_configure(PyObject *classify, PyObject *describe, PyObject *identify);

/* False, with a Python error set, where one of those raised. */
bool locate_caller(struct location *location);

/* Tells the calling stack from any other whose code is alive. 0 where there is no such key. */
uint64_t locate_stack_key(void);

#endif
