/* Records a span around a call. It adds no Python frame, keeps the GIL, and cannot be interrupted
 * between the span's beginning and the call that it times. */
#ifndef MXPROF_SPAN_CALL_H
#define MXPROF_SPAN_CALL_H

#include "python/interpreter.h"

/* Adds Span to the module. */
bool span_add_type(PyObject *module);
/* make_span() of mxprof._native. */
PyObject *span_make(PyObject *module, PyObject *arguments);

/* Calls `function` inside the span, with `context` as the advice's context. */
PyObject *span_call(PyObject *span_or_none, PyObject *context, PyObject *function, PyObject *args,
                    PyObject *kwargs);

#endif
