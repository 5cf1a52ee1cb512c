/* Keeps the agent's calls out of the interpreter's sight. Every function needs the GIL. */
#ifndef MXPROF_INTERPRETER_H
#define MXPROF_INTERPRETER_H

#define Py_LIMITED_API 0x03070000
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdbool.h>
#include <stdint.h>

void interpreter_find_functions(void);

/* `name` has the module's in front. The type lives for ever. */
PyObject *interpreter_add_type(PyObject *module, const char *name, int size, PyType_Slot *slots);

/* In between, a debugger, a profiler or a coverage tool sees no Python run. They nest. */
void interpreter_suspend_tracing(void);
void interpreter_resume_tracing(void);

/* Calls the agent's own Python, untraced. `format` builds the tuple of arguments. */
PyObject *interpreter_call(PyObject *function, const char *format, ...);

/* Python counts the call of a hook against its recursion limit. These give that level back for as
 * long as the hook runs. */
void interpreter_leave_level(void);
void interpreter_enter_level(void);

/* Clears an error of the agent's own, after one warning. False for an error that belongs to the
 * program, like Ctrl-C, which stays set. */
bool interpreter_swallow_error(void);
void interpreter_set_reporter(PyObject *report_failure);

#endif
