/* What mxprof._native has besides cffi's `lib`. agent/_native.pyi declares it. */
#include "python/hook.h"
#include "python/locate.h"
#include "python/nesting.h"
#include "python/span.h"

#include "base/clock.h"
#include "base/texts.h"
#include "record/calls.h"

static PyObject *set_locator(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *classify, *describe, *identify, *report_failure;
    if (!PyArg_ParseTuple(arguments, "OOOO", &classify, &describe, &identify, &report_failure))
        return NULL;
    interpreter_set_reporter(report_failure);
    return locate_configure(classify, describe, identify) ? Py_BuildValue("") : NULL;
}

static PyObject *caller_src(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    struct location location;
    return locate_caller(&location) ? PyLong_FromUnsignedLong(location.src) : NULL;
}

static PyObject *stack_key(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    return PyLong_FromUnsignedLongLong(locate_stack_key());
}

static PyObject *is_capturing(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    return PyBool_FromLong(current_mode());
}

/* cffi would release the GIL, and another thread could fork while this holds the loader's locks. */
static PyObject *follow_libraries(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    mxp_follow_libraries();
    return Py_BuildValue("");
}

/* For gc.callbacks. One in Python could swallow a KeyboardInterrupt. */
static PyObject *time_collection(PyObject *module, PyObject *arguments) {
    (void)module;
    static uint64_t start; /* collections never overlap */
    const char *phase;
    PyObject *counts;
    if (!PyArg_ParseTuple(arguments, "sO", &phase, &counts)) return NULL;
    uint64_t now = clock_now();
    if (start && now - start >= MILLISECOND && strcmp(phase, "stop") == 0)
        mxp_span(CAT_PROCESS, text_fixed("garbage collection"), NO_TEXT, start, now);
    start = strcmp(phase, "start") == 0 ? now : 0;
    return Py_BuildValue("");
}

bool mxp_export_calls(void) {
    static PyMethodDef functions[] = {
        {"make_span", span_make, METH_VARARGS, NULL},
        {"set_locator", set_locator, METH_VARARGS, NULL},
        {"caller_src", caller_src, METH_NOARGS, NULL},
        {"stack_key", stack_key, METH_NOARGS, NULL},
        {"is_capturing", is_capturing, METH_NOARGS, NULL},
        {"configure_hooks", hook_configure, METH_VARARGS, NULL},
        {"follow_greenlets", nesting_follow_greenlets, METH_O, NULL},
        {"follow_libraries", follow_libraries, METH_NOARGS, NULL},
        {"time_collection", time_collection, METH_VARARGS, NULL},
        {NULL, NULL, 0, NULL},
    };
    interpreter_find_functions();
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *module = PyImport_ImportModule("mxprof._native");
    bool exported = module && PyModule_AddFunctions(module, functions) == 0 &&
                    hook_add_types(module) && span_add_type(module);
    Py_XDECREF(module);
    PyErr_Clear();
    PyGILState_Release(gil);
    return exported;
}
