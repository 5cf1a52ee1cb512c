#include "python/span.h"

#include "base/texts.h"
#include "base/thread_local.h"
#include "python/locate.h"
#include "python/nesting.h"
#include "record/calls.h"

struct span_object {
    PyObject base;
    struct call_request request;
    PyObject *names; /* from the call's first argument to a text id, or NULL */
};

static PyObject *span_type;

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
__attribute__((cold)) static uint32_t describe_exception(void) {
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

/* The dictionary's `__missing__` is Python. */
__attribute__((cold)) static PyObject *ask_for_name(PyObject *names, PyObject *key) {
    interpreter_suspend_tracing();
    PyObject *id = PyObject_GetItem(names, key);
    interpreter_resume_tracing();
    return id;
}

/* False where there is to be no span. */
static bool find_name(struct call_request *request, PyObject *names, PyObject *args) {
    if (!Py_SIZE(args)) return false;
    PyObject *key = PyTuple_GetItem(args, 0);
    PyObject *id = PyLong_CheckExact(key) ? PyDict_GetItemWithError(names, key) : NULL;
    Py_XINCREF(id);
    if (!id && !(id = ask_for_name(names, key))) return false;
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

PyObject *span_call(PyObject *span_or_none, PyObject *context, PyObject *function, PyObject *args,
                    PyObject *kwargs) {
    nesting_catch_up();
    if (!context && !current_mode()) return PyObject_Call(function, args, kwargs);
    const struct span_object *span = span_or_none == Py_None ? NULL : (void *)span_or_none;
    struct call_request request = span ? span->request : (struct call_request){0};
    bool is_recorded = span && call_is_wanted(&request);
    if (is_recorded) {
        is_recorded =
            (!span->names || find_name(&request, span->names, args)) && find_line(&request);
        if (!is_recorded && PyErr_Occurred() && !interpreter_swallow_error()) return NULL;
    }

    struct nesting *nesting = ADDRESS_OF_LOCAL(this_nesting);
    struct nesting outer = nesting_enter(nesting, context);
    struct open_call open;
    if (is_recorded) call_begin(&open, &request);
    PyObject *result = PyObject_Call(function, args, kwargs);
    nesting_catch_up();
    if (is_recorded) end_span(&open, request.category, !result);
    nesting_leave(nesting, outer);
    return result;
}

static void destroy(PyObject *span) {
    PyObject *type = (PyObject *)Py_TYPE(span);
    Py_XDECREF(((struct span_object *)span)->names);
    PyObject_Free(span);
    Py_DECREF(type);
}

bool span_add_type(PyObject *module) {
    span_type = interpreter_add_type(module, "mxprof._native.Span", sizeof(struct span_object),
                                     (PyType_Slot[]){{Py_tp_dealloc, (void *)destroy}, {0}});
    return span_type;
}

PyObject *span_make(PyObject *module, PyObject *arguments) {
    (void)module;
    struct call_request request = {0};
    unsigned category;
    PyObject *names = NULL;
    if (!PyArg_ParseTuple(arguments, "IIIII|O!", &category, &request.flags, &request.name,
                          &request.scope, &request.src, &PyDict_Type, &names))
        return NULL;
    request.category = (enum category)category;
    struct span_object *span = (void *)PyType_GenericAlloc((PyTypeObject *)span_type, 0);
    if (!span) return NULL;
    Py_XINCREF(names);
    span->request = request;
    span->names = names;
    return &span->base;
}
