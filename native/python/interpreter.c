#include "python/interpreter.h"

#include <dlfcn.h>

/* How a thread's state begins from Python 3.7 to 3.10. Later ones have functions for all this. */
struct old_thread_state {
    void *previous, *next, *interpreter, *frame;
    int recursion_depth, unused[2], tracing;
};

static struct {
    void (*enter_tracing)(PyThreadState *), (*leave_tracing)(PyThreadState *);
    int (*enter_recursive_call)(const char *where);
    void (*leave_recursive_call)(void);
} since_3_11;

/* For the agent's own Python. After a RecursionError that the program never sees, an old Python
 * would let it recurse past the limit, and then abort. */
enum { EXTRA_LEVELS = 40 };

static PyObject *reporter;

void interpreter_find_functions(void) {
    *(void **)&since_3_11.enter_tracing = dlsym(RTLD_DEFAULT, "PyThreadState_EnterTracing");
    *(void **)&since_3_11.leave_tracing = dlsym(RTLD_DEFAULT, "PyThreadState_LeaveTracing");
    *(void **)&since_3_11.enter_recursive_call = dlsym(RTLD_DEFAULT, "Py_EnterRecursiveCall");
    *(void **)&since_3_11.leave_recursive_call = dlsym(RTLD_DEFAULT, "Py_LeaveRecursiveCall");
}

static struct old_thread_state *old_state(void) {
    return since_3_11.enter_tracing ? NULL : (struct old_thread_state *)PyThreadState_Get();
}

/* Python never traces what a trace function runs, so this claims to be inside one. */
void interpreter_suspend_tracing(void) {
    struct old_thread_state *state = old_state();
    if (state) {
        state->tracing++;
        state->recursion_depth -= EXTRA_LEVELS;
    } else {
        since_3_11.enter_tracing(PyThreadState_Get());
    }
}

void interpreter_resume_tracing(void) {
    struct old_thread_state *state = old_state();
    if (state) {
        state->tracing--;
        state->recursion_depth += EXTRA_LEVELS;
    } else {
        since_3_11.leave_tracing(PyThreadState_Get());
    }
}

void interpreter_leave_level(void) {
    struct old_thread_state *state = old_state();
    if (state)
        state->recursion_depth--;
    else
        since_3_11.leave_recursive_call();
}

/* It cannot fail: the limit is never set below the depth at which that is done. */
void interpreter_enter_level(void) {
    struct old_thread_state *state = old_state();
    if (state)
        state->recursion_depth++;
    else
        since_3_11.enter_recursive_call("");
}

PyObject *interpreter_call(PyObject *function, const char *format, ...) {
    va_list values;
    va_start(values, format);
    PyObject *arguments = Py_VaBuildValue(format, values);
    va_end(values);
    if (!arguments) return NULL;
    interpreter_suspend_tracing();
    PyObject *result = PyObject_Call(function, arguments, NULL);
    interpreter_resume_tracing();
    Py_DECREF(arguments);
    return result;
}

PyObject *interpreter_add_type(PyObject *module, const char *name, int size, PyType_Slot *slots) {
    /* New headers leave the tag out of the default. Without it, Python 3.8 frees `type.mro`. */
    unsigned flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VERSION_TAG | Py_TPFLAGS_BASETYPE;
    PyObject *type = PyType_FromSpec(&(PyType_Spec){name, size, 0, flags, slots});
    Py_XINCREF(type);
    return type && PyModule_AddObject(module, strrchr(name, '.') + 1, type) == 0 ? type : NULL;
}

void interpreter_set_reporter(PyObject *report_failure) {
    Py_INCREF(report_failure);
    reporter = report_failure;
}

bool interpreter_swallow_error(void) {
    if (!PyErr_ExceptionMatches(PyExc_Exception)) return false;
    /* There is no room left for a report, or the agent's modules are being torn down. */
    if (PyErr_ExceptionMatches(PyExc_RecursionError) || !Py_IsInitialized() || !reporter) {
        PyErr_Clear();
        return true;
    }
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    if (traceback) PyException_SetTraceback(value, traceback);
    PyObject *result = interpreter_call(reporter, "(sO)", "record a call", value);
    Py_XDECREF(type);
    Py_XDECREF(value);
    Py_XDECREF(traceback);
    Py_XDECREF(result);
    return result != NULL;
}
