/* Finds the user's line on the Python stack. Every function needs the GIL. */
#ifndef MXPROF_LOCATE_H
#define MXPROF_LOCATE_H

#include "python/interpreter.h"

struct location {
    uint32_t src;
    uint32_t via; /* the outermost MXNet function below that line */
};

/* `classify(frame)` gives a kind, plus a text id times 4; `describe(code, line)` gives a text id.
 * Each is asked once for a piece of code. */
bool locate_configure(PyObject *classify, PyObject *describe);

/* False, with a Python error set, where one of those two raised. */
bool locate_caller(struct location *location);

#endif
