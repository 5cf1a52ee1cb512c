#include "python/span.h"

#include "base/texts.h"
#include "python/locate.h"
#include "python/nesting.h"
#include "record/calls.h"

static uint32_t describe(PyObject *type, PyObject *value) {
    PyObject *name = PyObject_GetAttrString(type, "__name__");
    PyObject *text = name ? PyUnicode_FromFormat("%S: %S", name, value) : NULL;
    PyObject *bytes = text ? PyUnicode_AsEncodedString(text, "utf-8", "backslashreplace") : NULL;
    uint32_t id = bytes ? text_intern_message(PyBytes_AsString(bytes), (size_t)PyBytes_Size(bytes))
                        : text_fixed("(an exception that cannot be printed)");
    Py_XDECREF(name);
    Py_XDECREF(text);
    Py_XDECREF(bytes);
    return id;
}

/* The pending exception as a text id. It stays pending. */
static uint32_t describe_exception(void) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    /* str() would run a waiting signal handler, and its exception would be lost. */
    if (PyErr_CheckSignals() < 0) {
        Py_XDECREF(type);
        Py_XDECREF(value);
        Py_XDECREF(traceback);
        PyErr_Fetch(&type, &value, &traceback);
    }
    PyErr_NormalizeException(&type, &value, &traceback);
    interpreter_suspend_tracing();
    uint32_t id = describe(type, value);
    interpreter_resume_tracing();
    PyErr_Restore(type, value, traceback);
    return id;
}

/* `names` maps the call's first argument to a text id. False where there is to be no span. */
static bool find_name(struct call_request *request, PyObject *names, PyObject *args) {
    if (!PyTuple_Size(args)) return false;
    interpreter_suspend_tracing();
    PyObject *id = PyObject_GetItem(names, PyTuple_GetItem(args, 0));
    interpreter_resume_tracing();
    if (!id) return false;
    request->name = (uint32_t)PyLong_AsUnsignedLongMask(id);
    Py_DECREF(id);
    return request->name != NO_TEXT;
}

static bool find_line(struct call_request *request) {
    struct location location;
    if (request->src) return true;
    if (!locate_caller(&location)) return false;
    request->src = location.src;
    request->stack = location.stack;
    request->via = request->category == CAT_BLOCKING ? location.via : 0;
    return true;
}

/* The end of the data is no batch, and a module that is not there was never loaded. */
static bool did_nothing(enum category category) {
    return (category == CAT_DATA && PyErr_ExceptionMatches(PyExc_StopIteration)) ||
           (category == CAT_SETUP && PyErr_ExceptionMatches(PyExc_ModuleNotFoundError));
}

static void end_span(const struct open_call *open, enum category category, bool has_failed) {
    bool is_discarded = has_failed && did_nothing(category);
    uint32_t error = has_failed && !is_discarded && open->id ? describe_exception() : 0;
    if (error) nesting_catch_up();
    call_end(open, error, is_discarded ? FLAG_DISCARD : 0);
}

/* A span is (a call_request as bytes, names). */
PyObject *span_call(PyObject *span, PyObject *context, PyObject *function, PyObject *args,
                    PyObject *kwargs) {
    nesting_catch_up();
    if (!context && !current_mode()) return PyObject_Call(function, args, kwargs);
    struct call_request request = {0};
    if (span != Py_None)
        memcpy(&request, PyBytes_AsString(PyTuple_GetItem(span, 0)), sizeof request);
    bool is_recorded = span != Py_None && call_is_wanted(&request);
    if (is_recorded) {
        PyObject *names = PyTuple_GetItem(span, 1);
        is_recorded = (names == Py_None || find_name(&request, names, args)) && find_line(&request);
        if (!is_recorded && PyErr_Occurred() && !interpreter_swallow_error()) return NULL;
    }

    struct nesting outer = nesting_enter(context);
    struct open_call open;
    if (is_recorded) call_begin(&open, &request);
    PyObject *result = PyObject_Call(function, args, kwargs);
    nesting_catch_up();
    if (is_recorded) end_span(&open, request.category, !result);
    nesting_leave(outer);
    return result;
}

PyObject *span_make(PyObject *module, PyObject *arguments) {
    (void)module;
    struct call_request request = {0};
    unsigned category;
    PyObject *names;
    if (!PyArg_ParseTuple(arguments, "IIIIIO", &category, &request.flags, &request.name,
                          &request.scope, &request.src, &names))
        return NULL;
    request.category = (enum category)category;
    return Py_BuildValue("(y#O)", (const char *)&request, (Py_ssize_t)sizeof request, names);
}
