/* Which hooked calls enclose the running code. Each thread has its own, and so has each greenlet.
 * Every function needs the GIL. */
#ifndef MXPROF_NESTING_H
#define MXPROF_NESTING_H

#include "python/interpreter.h"

struct nesting {
    PyObject *context; /* borrowed from the innermost call that gave one, or NULL */
    size_t depth;
};

extern _Thread_local struct nesting this_nesting;

/* follow_greenlets() of mxprof._native. */
PyObject *nesting_follow_greenlets(PyObject *module, PyObject *getcurrent);

/* Makes `this_nesting` and `this_call` those of the running greenlet. A pending error stays. */
void nesting_catch_up(void);

#endif
