#include "python/nesting.h"

#include "record/calls.h"
#include "record/rings.h"

_Thread_local struct nesting this_nesting;

PyObject *current_greenlet;
/* Only its address: a reference would keep a greenlet that the program has dropped from ending. */
static _Thread_local void *last_greenlet;

struct saved_state {
    struct nesting nesting;
    struct call call;
};

PyObject *nesting_follow_greenlets(PyObject *module, PyObject *getcurrent) {
    (void)module;
    Py_INCREF(getcurrent);
    current_greenlet = getcurrent;
    return Py_BuildValue("");
}

static bool save_state(PyObject *table, void *greenlet) {
    if (!this_nesting.depth) return false;
    struct saved_state state = {this_nesting, this_call};
    PyObject *key = PyLong_FromVoidPtr(greenlet);
    PyObject *value = PyBytes_FromStringAndSize((const char *)&state, sizeof state);
    bool is_kept = key && value && PyDict_SetItem(table, key, value) == 0;
    Py_XDECREF(key);
    Py_XDECREF(value);
    return is_kept;
}

static bool restore_state(PyObject *table, void *greenlet) {
    struct saved_state state = {0};
    PyObject *key = PyLong_FromVoidPtr(greenlet), *value = key ? PyDict_GetItem(table, key) : NULL;
    if (value) {
        memcpy(&state, PyBytes_AsString(value), sizeof state);
        PyDict_DelItem(table, key);
    }
    Py_XDECREF(key);
    this_nesting = state.nesting;
    this_call = state.call;
    return value != NULL;
}

/* Calls that began before greenlet was imported belong to the thread's first greenlet. */
static void *first_greenlet(PyObject *greenlet) {
    for (;;) {
        PyObject *parent = PyObject_GetAttrString(greenlet, "parent");
        Py_XDECREF(parent); /* its child keeps it */
        if (!parent || parent == Py_None) return greenlet;
        greenlet = parent;
    }
}

/* Switches are noticed at the next hook. greenlet's own trace function belongs to the program. */
void nesting_switch_greenlet(void) {
    if (!Py_IsInitialized()) return;
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyObject *greenlet = PyObject_CallObject(current_greenlet, NULL);
    if (greenlet && !last_greenlet) last_greenlet = first_greenlet(greenlet);
    /* The thread's own dictionary, so that what its greenlets leave behind ends with it. */
    PyObject *table = greenlet && greenlet != last_greenlet ? PyThreadState_GetDict() : NULL;
    if (table) {
        struct record record = {.kind = REC_SWITCH};
        if (save_state(table, last_greenlet)) record.id = (uintptr_t)last_greenlet;
        if (restore_state(table, greenlet)) record.value = (uintptr_t)greenlet;
        if (record.id || record.value) rings_emit(&record, NULL);
        last_greenlet = greenlet;
    }
    Py_XDECREF(greenlet);
    PyErr_Restore(type, value, traceback);
}

PyObject *nesting_context(void) {
    nesting_catch_up();
    Py_XINCREF(this_nesting.context);
    return this_nesting.context;
}
