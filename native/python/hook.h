/* The native half of a hook: the base classes that agent/capture/hooks/proxies.py joins to wrapt's
 * proxy.
 */
#ifndef MXPROF_HOOK_H
#define MXPROF_HOOK_H

#include "python/interpreter.h"

/* Adds Forwarding, Calling, Binding and Iterating to the module. */
bool hook_add_types(PyObject *module);

/* configure_hooks() of mxprof._native. */
PyObject *hook_configure(PyObject *module, PyObject *arguments);

#endif
