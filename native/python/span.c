/* The body of the wrapt wrappers. In C, it adds no frame to a traceback, keeps the GIL, and
 * cannot be interrupted between a span's beginning and the call that it times. */
#include "python/locate.h"

#include "base/texts.h"
#include "record/calls.h"
#include "warn.h"

/* Clears an error of the agent's own. False for one that belongs to the program, like Ctrl-C. */
static bool forgive_error(void) {
    static bool warned;
    if (!PyErr_ExceptionMatches(PyExc_Exception)) return false;
    if (!warned && !PyErr_ExceptionMatches(PyExc_RecursionError)) {
        warned = true;
        warn_user("could not name a call or find its source line; such calls are left out. "
                  "Please report it, with the output of `mxprof doctor`");
    }
    PyErr_Clear();
    return true;
}

/* The pending exception as a text id. It stays pending. */
static uint32_t describe_exception(void) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    PyObject *name = PyObject_GetAttrString(type, "__name__");
    PyObject *text = name ? PyUnicode_FromFormat("%S: %S", name, value) : NULL;
    PyObject *bytes = text ? PyUnicode_AsEncodedString(text, "utf-8", "backslashreplace") : NULL;
    uint32_t id = bytes ? text_intern_message(PyBytes_AsString(bytes), (size_t)PyBytes_Size(bytes))
                        : text_intern("(an exception that cannot be printed)");
    Py_XDECREF(name);
    Py_XDECREF(text);
    Py_XDECREF(bytes);
    PyErr_Restore(type, value, traceback);
    return id;
}

static uint32_t integer_at(PyObject *arguments, Py_ssize_t index) {
    return (uint32_t)PyLong_AsUnsignedLongMask(PyTuple_GetItem(arguments, index));
}

/* `name` is a text id, or a mapping to one from the call's first argument. */
static uint32_t name_of(PyObject *name, PyObject *args) {
    if (PyLong_Check(name)) return (uint32_t)PyLong_AsUnsignedLongMask(name);
    PyObject *key = PyTuple_GetItem(args, 0), *id = key ? PyObject_GetItem(name, key) : NULL;
    uint32_t result = id ? (uint32_t)PyLong_AsUnsignedLongMask(id) : 0;
    Py_XDECREF(id);
    return result;
}

/* The last four are wrapt's, so a functools.partial of the first five is a wrapper. */
enum { CATEGORY, FLAGS, NAME, SCOPE, SRC, WRAPPED, INSTANCE, ARGS, KWARGS, SPAN_ARGUMENTS };

static bool fill_request(struct call_request *request, PyObject *arguments) {
    request->flags = integer_at(arguments, FLAGS);
    request->scope = integer_at(arguments, SCOPE);
    request->src = integer_at(arguments, SRC);
    request->name = name_of(PyTuple_GetItem(arguments, NAME), PyTuple_GetItem(arguments, ARGS));
    if (PyErr_Occurred()) return false;
    if (request->src) return true;
    struct location location;
    if (!locate_caller(&location)) return false;
    request->src = location.src;
    request->via = request->category == CAT_BLOCKING ? location.via : 0;
    return true;
}

static PyObject *span(PyObject *module, PyObject *arguments) {
    (void)module;
    if (PyTuple_Size(arguments) != SPAN_ARGUMENTS ||
        !PyTuple_Check(PyTuple_GetItem(arguments, ARGS)) ||
        !PyDict_Check(PyTuple_GetItem(arguments, KWARGS)))
        return PyErr_Format(PyExc_TypeError, "span() takes 9 arguments, ending with args, kwargs");
    PyObject *wrapped = PyTuple_GetItem(arguments, WRAPPED);
    PyObject *args = PyTuple_GetItem(arguments, ARGS), *kwargs = PyTuple_GetItem(arguments, KWARGS);

    struct call_request request = {.category = (enum category)integer_at(arguments, CATEGORY)};
    if (!call_is_wanted(request.category)) return PyObject_Call(wrapped, args, kwargs);
    if (!fill_request(&request, arguments))
        return forgive_error() ? PyObject_Call(wrapped, args, kwargs) : NULL;

    struct open_call open;
    call_begin(&open, &request);
    PyObject *result = PyObject_Call(wrapped, args, kwargs);
    if (result)
        call_end(&open, 0, 0);
    else if (request.category == CAT_DATA && PyErr_ExceptionMatches(PyExc_StopIteration))
        call_end(&open, 0, FLAG_DISCARD);
    else
        call_end(&open, describe_exception(), 0);
    return result;
}

static PyObject *set_locator(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *classify, *describe;
    if (!PyArg_ParseTuple(arguments, "OO", &classify, &describe) ||
        !locate_configure(classify, describe))
        return NULL;
    return Py_BuildValue("");
}

bool mxp_export_calls(void) {
    static PyMethodDef functions[] = {
        {"span", span, METH_VARARGS, "Call wrapped(*args, **kwargs) inside a span."},
        {"set_locator", set_locator, METH_VARARGS, "Say how frames become source lines."},
        {NULL, NULL, 0, NULL},
    };
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *module = PyImport_ImportModule("mxprof._native");
    bool exported = module && PyModule_AddFunctions(module, functions) == 0;
    Py_XDECREF(module);
    PyErr_Clear();
    PyGILState_Release(gil);
    return exported;
}
