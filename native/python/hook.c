#include "python/hook.h"

#include <structmember.h>

#include "python/nesting.h"
#include "python/span.h"
#include "record/calls.h"

/* Every CPython exports these, though the limited headers leave them out. */
PyAPI_FUNC(PyObject *) PyMethod_New(PyObject *function, PyObject *instance);
PyAPI_DATA(PyTypeObject) PyGen_Type;

/* The tuple that a proxy keeps as `_self_parts`. */
enum part { ORIGINAL, OWN_ATTRIBUTES };
/* The `__slots__` of a hook, which Python lays out in the order of their names. */
struct hook_slots {
    PyObject *advice, *original, *span;
};
/* Of a Context. */
enum { SKIPPED_IN_PAUSE = 3 };
/* The tuple that advice yields. */
enum order { INNER_SPAN, INNER_CONTEXT, INNER_ARGS, ORDER_LENGTH };

static PyObject *parts_name, *send_name, *next_name, *outermost_context, *wrapt_globals;
static Py_ssize_t slots_offset;

PyObject *hook_configure(PyObject *module, PyObject *arguments) {
    (void)module;
    PyTypeObject *hook_type;
    if (!PyArg_ParseTuple(arguments, "OOO", &hook_type, &outermost_context, &wrapt_globals))
        return NULL;
    slots_offset = ((const PyMemberDef *)PyType_GetSlot(hook_type, Py_tp_members))->offset;
    Py_INCREF(outermost_context);
    Py_INCREF(wrapt_globals);
    return Py_BuildValue("");
}

/* The original answers, so that nothing of the proxy shows, not even `__wrapped__`. Only wrapt's
 * own code, where that is Python, needs to see it. */
static PyObject *get_attribute(PyObject *self, PyObject *name) {
    if (PyEval_GetGlobals() == wrapt_globals) {
        PyObject *value = PyObject_GenericGetAttr(self, name);
        if (value || !PyErr_ExceptionMatches(PyExc_AttributeError)) return value;
        PyErr_Clear();
    }
    PyObject *parts = PyObject_GenericGetAttr(self, parts_name);
    if (!parts) return NULL;
    PyObject *getter = PyDict_GetItem(PyTuple_GetItem(parts, OWN_ATTRIBUTES), name);
    PyObject *value = getter ? interpreter_call(getter, "(O)", self)
                             : PyObject_GetAttr(PyTuple_GetItem(parts, ORIGINAL), name);
    Py_DECREF(parts);
    return value;
}

/* Some releases of wrapt would keep `__doc__` for the proxy, and some would run Python here. */
static PyObject *set_attribute(PyObject *self, PyObject *arguments) {
    PyObject *name, *value = NULL;
    if (!PyArg_UnpackTuple(arguments, "__setattr__", 1, 2, &name, &value)) return NULL;
    PyObject *parts = name == parts_name ? NULL : PyObject_GenericGetAttr(self, parts_name);
    int status = parts ? PyObject_SetAttr(PyTuple_GetItem(parts, ORIGINAL), name, value)
                 : PyErr_Occurred() ? -1
                                    : PyObject_GenericSetAttr(self, name, value);
    Py_XDECREF(parts);
    return status < 0 ? NULL : Py_BuildValue("");
}

/* Methods and not slots: a slot would make Python refuse wrapt's use of object.__setattr__. */
static PyMethodDef FORWARDING_METHODS[] = {
    {"__getattr__", get_attribute, METH_O, NULL},
    {"__setattr__", set_attribute, METH_VARARGS | METH_COEXIST, NULL},
    {"__delattr__", set_attribute, METH_VARARGS | METH_COEXIST, NULL},
    {NULL, NULL, 0, NULL},
};

/* Runs the advice on. Returns what it yields, or else what it returns, and then sets `*is_over`. */
static PyObject *resume(PyObject *advice, PyObject *sent, bool *is_over) {
    interpreter_suspend_tracing();
    PyObject *answer = PyObject_CallMethodObjArgs(advice, send_name, sent, NULL);
    interpreter_resume_tracing();
    *is_over = !answer;
    if (answer || !PyErr_ExceptionMatches(PyExc_StopIteration)) return answer;
    PyObject *type, *stop, *traceback;
    PyErr_Fetch(&type, &stop, &traceback);
    if (stop) {
        PyErr_NormalizeException(&type, &stop, &traceback);
        answer = PyObject_GetAttrString(stop, "value");
    } else {
        answer = Py_BuildValue("");
    }
    Py_XDECREF(type);
    Py_XDECREF(stop);
    Py_XDECREF(traceback);
    return answer;
}

/* A failure of the advice counts as None. */
static PyObject *none_on_error(PyObject *answer) {
    return answer ? answer : interpreter_swallow_error() ? Py_BuildValue("") : NULL;
}

/* What the advice returned in place of a result. */
static PyObject *as_result(PyObject *answer) {
    if (!PyExceptionInstance_Check(answer)) return answer;
    PyErr_SetObject((PyObject *)Py_TYPE(answer), answer);
    Py_DECREF(answer);
    return NULL;
}

static PyObject *call_original(const struct hook_slots *hook, PyObject *order, PyObject *args,
                               PyObject *kwargs) {
    if (!PyTuple_Check(order) || PyTuple_Size(order) != ORDER_LENGTH)
        return span_call(hook->span, NULL, hook->original, args, kwargs);
    return span_call(PyTuple_GetItem(order, INNER_SPAN), PyTuple_GetItem(order, INNER_CONTEXT),
                     hook->original, PyTuple_GetItem(order, INNER_ARGS), kwargs);
}

static PyObject *finish_advice(PyObject *advice, PyObject *result) {
    bool is_over;
    PyObject *answer = none_on_error(resume(advice, result, &is_over));
    if (answer == Py_None) {
        Py_DECREF(answer);
        return result;
    }
    Py_DECREF(result);
    return answer;
}

/* The advice is suspended while the original runs, so its frame is on no stack and in no traceback.
 */
__attribute__((noinline)) static PyObject *call_with_advice(const struct hook_slots *hook,
                                                            PyObject *args, PyObject *kwargs) {
    PyObject *inner = nesting_context(), *context = inner ? inner : outermost_context;
    PyObject *function = hook->advice, *advice = NULL;
    PyObject *answer = kwargs ? interpreter_call(function, "(OOO)", context, args, kwargs)
                              : interpreter_call(function, "(OO{})", context, args);
    Py_XDECREF(inner);
    bool is_over = true;
    if (answer && Py_TYPE(answer) == &PyGen_Type)
        answer = resume(advice = answer, Py_None, &is_over);
    answer = none_on_error(answer);

    PyObject *result = NULL;
    if (answer && is_over && answer != Py_None) {
        result = as_result(answer);
    } else if (answer) {
        result = call_original(hook, answer, args, kwargs);
        Py_DECREF(answer);
        if (result && !is_over) result = finish_advice(advice, result);
    }
    interpreter_suspend_tracing(); /* one that is left unfinished runs to its end here */
    Py_XDECREF(advice);
    interpreter_resume_tracing();
    return result;
}

static bool needs_advice(PyObject *advice) {
    if (advice == Py_None) return false;
    PyObject *context = current_mode() ? NULL : nesting_context();
    bool is_skipped = context && PyTuple_GetItem(context, SKIPPED_IN_PAUSE) == advice;
    Py_XDECREF(context);
    return !is_skipped;
}

static PyObject *call(PyObject *self, PyObject *args, PyObject *kwargs) {
    const struct hook_slots *hook = (const struct hook_slots *)((char *)self + slots_offset);
    if (!hook->original) return PyErr_Format(PyExc_TypeError, "this proxy has nothing to call");
    interpreter_leave_level();
    PyObject *result = needs_advice(hook->advice)
                           ? call_with_advice(hook, args, kwargs)
                           : span_call(hook->span, NULL, hook->original, args, kwargs);
    interpreter_enter_level();
    return result;
}

/* As a function does: itself on the class, and a real bound method on an instance. */
static PyObject *bind(PyObject *self, PyObject *instance, PyObject *type) {
    (void)type;
    if (instance && instance != Py_None) return PyMethod_New(self, instance);
    Py_INCREF(self);
    return self;
}

static PyObject *next_item(PyObject *self) {
    return PyObject_CallMethodObjArgs(self, next_name, NULL);
}

static bool add_type(PyObject *module, const char *name, PyType_Slot *slots) {
    return interpreter_add_type(module, name, sizeof(PyObject), slots);
}

bool hook_add_types(PyObject *module) {
    return (parts_name = PyUnicode_InternFromString("_self_parts")) &&
           (send_name = PyUnicode_InternFromString("send")) &&
           (next_name = PyUnicode_InternFromString("__next__")) &&
           add_type(module, "mxprof._native.Forwarding",
                    (PyType_Slot[]){{Py_tp_getattro, (void *)get_attribute},
                                    {Py_tp_methods, FORWARDING_METHODS},
                                    {0}}) &&
           add_type(module, "mxprof._native.Calling",
                    (PyType_Slot[]){{Py_tp_call, (void *)call}, {0}}) &&
           add_type(module, "mxprof._native.Binding",
                    (PyType_Slot[]){{Py_tp_descr_get, (void *)bind}, {0}}) &&
           add_type(module, "mxprof._native.Iterating",
                    (PyType_Slot[]){{Py_tp_iter, (void *)PyObject_SelfIter},
                                    {Py_tp_iternext, (void *)next_item},
                                    {0}});
}
