/* The body of the wrapt wrappers. In C, it adds no frame to a traceback, keeps the GIL, and
 * cannot be interrupted between a span's beginning and the call that it times. */
#include "python/locate.h"

#include "base/texts.h"
#include "record/calls.h"

static PyObject *report_failure;

/* Clears an error of the agent's own. False for one that belongs to the program, like Ctrl-C. */
static bool forgive_error(void) {
    if (!PyErr_ExceptionMatches(PyExc_Exception)) return false;
    if (PyErr_ExceptionMatches(PyExc_RecursionError) || !report_failure) {
        PyErr_Clear();
        return true;
    }
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    if (traceback) PyException_SetTraceback(value, traceback);
    PyObject *result = PyObject_CallFunction(report_failure, "sO", "name a call", value);
    Py_XDECREF(type);
    Py_XDECREF(value);
    Py_XDECREF(traceback);
    Py_XDECREF(result);
    return result != NULL;
}

static uint32_t describe(PyObject *type, PyObject *value) {
    PyObject *name = PyObject_GetAttrString(type, "__name__");
    PyObject *text = name ? PyUnicode_FromFormat("%S: %S", name, value) : NULL;
    PyObject *bytes = text ? PyUnicode_AsEncodedString(text, "utf-8", "backslashreplace") : NULL;
    uint32_t id = bytes ? text_intern_message(PyBytes_AsString(bytes), (size_t)PyBytes_Size(bytes))
                        : text_intern("(an exception that cannot be printed)");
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
    uint32_t id = describe(type, value);
    PyErr_Restore(type, value, traceback);
    return id;
}

/* `names` maps the call's first argument to a text id. */
static bool fill_request(struct call_request *request, PyObject *names, PyObject *args) {
    if (!request->name && names != Py_None) {
        PyObject *key = PyTuple_GetItem(args, 0), *id = key ? PyObject_GetItem(names, key) : NULL;
        if (!id) return false;
        request->name = (uint32_t)PyLong_AsUnsignedLongMask(id);
        Py_DECREF(id);
    }
    if (request->src) return true;
    struct location location;
    if (!locate_caller(&location)) return false;
    request->src = location.src;
    request->via = request->category == CAT_BLOCKING ? location.via : 0;
    return true;
}

/* `settings` is (a call_request as bytes, names). The arguments are those of a wrapt wrapper. */
static PyObject *span(PyObject *settings, PyObject *arguments) {
    PyObject *wrapped, *instance, *args, *kwargs;
    if (!PyArg_UnpackTuple(arguments, "span", 4, 4, &wrapped, &instance, &args, &kwargs))
        return NULL;
    if (!PyTuple_Check(args) || !PyDict_Check(kwargs))
        return PyErr_Format(PyExc_TypeError, "a wrapper takes wrapped, instance, args, kwargs");
    struct call_request request;
    memcpy(&request, PyBytes_AsString(PyTuple_GetItem(settings, 0)), sizeof request);
    if (!call_is_wanted(request.category)) return PyObject_Call(wrapped, args, kwargs);
    if (!fill_request(&request, PyTuple_GetItem(settings, 1), args))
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

static PyObject *make_wrapper(PyObject *module, PyObject *arguments) {
    static PyMethodDef definition = {"span", span, METH_VARARGS, NULL};
    struct call_request request = {0};
    unsigned category;
    PyObject *names;
    (void)module;
    if (!PyArg_ParseTuple(arguments, "IIIIIO", &category, &request.flags, &request.name,
                          &request.scope, &request.src, &names))
        return NULL;
    request.category = (enum category)category;
    PyObject *bytes = PyBytes_FromStringAndSize((const char *)&request, sizeof request);
    PyObject *settings = bytes ? PyTuple_Pack(2, bytes, names) : NULL;
    PyObject *wrapper = settings ? PyCFunction_NewEx(&definition, settings, NULL) : NULL;
    Py_XDECREF(bytes);
    Py_XDECREF(settings);
    return wrapper;
}

static PyObject *set_locator(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *classify, *describe_line;
    if (!PyArg_ParseTuple(arguments, "OOO", &classify, &describe_line, &report_failure))
        return NULL;
    Py_INCREF(report_failure);
    return locate_configure(classify, describe_line) ? Py_BuildValue("") : NULL;
}

bool mxp_export_calls(void) {
    static PyMethodDef functions[] = {
        {"make_wrapper", make_wrapper, METH_VARARGS, "A wrapt wrapper that records a span."},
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
