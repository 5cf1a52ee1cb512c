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

extern _Thread_local struct nesting this_nesting;
extern PyObject *current_greenlet; /* the function, once the program has imported it */

void nesting_switch_greenlet(void);

/* Makes the nesting and `this_call` those of the running greenlet. Any Python may switch greenlets,
 * the agent's own too, through a finalizer or a signal handler. A pending error stays. */
static inline void nesting_catch_up(void) {
    if (current_greenlet) nesting_switch_greenlet();
}

/* These catch up first. The context is a new reference, or NULL. */
PyObject *nesting_context(void);

/* A `context` of NULL keeps the present one. The result is for nesting_leave(). */
static inline struct nesting nesting_enter(struct nesting *nesting, PyObject *context) {
    nesting_catch_up();
    struct nesting outer = *nesting;
    *nesting = (struct nesting){context ? context : outer.context, outer.depth + 1};
    Py_XINCREF(nesting->context);
    return outer;
}

static inline void nesting_leave(struct nesting *nesting, struct nesting outer) {
    PyObject *context = nesting->context;
    *nesting = outer;
    Py_XDECREF(context);
}

#endif
