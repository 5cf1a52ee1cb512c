/* Records a span around a call. It adds no Python frame, keeps the GIL, and cannot be interrupted
 * between the span's beginning and the call that it times. */
#ifndef MXPROF_SPAN_CALL_H
#define MXPROF_SPAN_CALL_H

#include "python/interpreter.h"

/* make_span() of mxprof._native. */
PyObject *span_make(PyObject *module, PyObject *arguments);

/* Calls `function` inside `span`, which may be None, with `context` as the advice's context. */
PyObject *span_call(PyObject *span, PyObject *context, PyObject *function, PyObject *args,
                    PyObject *kwargs);

#endif
