/* Which hooked calls enclose the running code. Each thread has its own, and so has each greenlet.
 * Every function needs the GIL. */
#ifndef MXPROF_NESTING_H
#define MXPROF_NESTING_H

#include "python/interpreter.h"

struct nesting {
    PyObject *context; /* owned: that of the innermost call that gave one, or NULL */
    size_t depth;
};

/* follow_greenlets() of mxprof._native. */
PyObject *nesting_follow_greenlets(PyObject *module, PyObject *getcurrent);

/* Makes the nesting and `this_call` those of the running greenlet. Any Python may switch greenlets,
 * the agent's own too, through a finalizer or a signal handler. A pending error stays. */
void nesting_catch_up(void);

/* These catch up first. The context is a new reference, or NULL. */
PyObject *nesting_context(void);
/* A `context` of NULL keeps the present one. The result is for nesting_leave(). */
struct nesting nesting_enter(PyObject *context);

void nesting_leave(struct nesting outer);

#endif
