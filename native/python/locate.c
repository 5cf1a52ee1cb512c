#include "python/locate.h"

#include <dlfcn.h>

#include "base/hash.h"
#include "base/map.h"
#include "base/threads.h"

/* In the stable ABI, but Python 3.8's limited headers do not declare it. */
struct _frame;
PyAPI_FUNC(int) PyFrame_GetLineNumber(struct _frame *frame);

/* As in mxprof/capture/source_lines.py. */
enum frame_kind { FRAME_USER, FRAME_LIBRARY, FRAME_MXNET, FRAME_AGENT, FRAME_KINDS };
enum { MAX_CODES = 32768 };

static PyObject *classify_frame, *describe_line, *f_code, *f_back, *f_lasti;
/* Faster than the attributes, where this Python has them. */
static PyObject *(*get_code)(PyObject *frame), *(*get_back)(PyObject *frame);
/* Keyed by the address of a code object, which `pinned` keeps from being reused. */
static struct map kinds, lines;
static PyObject *pinned;

bool locate_configure(PyObject *classify, PyObject *describe) {
    Py_INCREF(classify);
    Py_INCREF(describe);
    classify_frame = classify;
    describe_line = describe;
    *(void **)&get_code = dlsym(RTLD_DEFAULT, "PyFrame_GetCode");
    *(void **)&get_back = dlsym(RTLD_DEFAULT, "PyFrame_GetBack");
    return (f_lasti = PyUnicode_InternFromString("f_lasti")) &&
           (f_code = PyUnicode_InternFromString("f_code")) &&
           (f_back = PyUnicode_InternFromString("f_back")) && (pinned = PyList_New(0));
}

/* Caches the integer `answer` and returns it, or returns -1 with an error set. */
static long remember(struct map *cache, uint64_t key, PyObject *code, PyObject *answer) {
    if (!answer) return -1;
    long value = PyLong_AsLong(answer);
    Py_DECREF(answer);
    if (value < 0) return -1;
    bool is_full = PyList_Size(pinned) >= MAX_CODES;
    if (!is_full && PyList_Append(pinned, code) < 0) return -1;
    sigset_t signals = signals_block(); /* for the heap */
    if (is_full) {
        map_clear(&kinds, NULL);
        map_clear(&lines, NULL);
    } else {
        map_put(cache, key, (void *)(uintptr_t)(value + 1));
    }
    signals_restore(&signals);
    return is_full && PyList_SetSlice(pinned, 0, PyList_Size(pinned), NULL) < 0 ? -1 : value;
}

static long kind_of(PyObject *frame, PyObject *code) {
    void *known = map_get(&kinds, (uintptr_t)code);
    if (known) return (long)(uintptr_t)known - 1;
    return remember(&kinds, (uintptr_t)code, code, interpreter_call(classify_frame, "(O)", frame));
}

static long src_of(PyObject *frame, PyObject *code) {
    /* Finding the line takes longer the further down it is, so the instruction is the key. */
    PyObject *instruction = PyObject_GetAttr(frame, f_lasti);
    if (!instruction) return -1;
    uint64_t key = hash_pair((uintptr_t)code, PyLong_AsUnsignedLongMask(instruction)) | 1;
    Py_DECREF(instruction);
    void *known = map_get(&lines, key);
    if (known) return (long)(uintptr_t)known - 1;
    int line = PyFrame_GetLineNumber((struct _frame *)frame);
    return remember(&lines, key, code, interpreter_call(describe_line, "(Oi)", code, line));
}

/* Returns the frame's kind, or -1 with an error set. */
static long visit(PyObject *frame, uint32_t *via, struct location *location) {
    PyObject *code = get_code ? get_code(frame) : PyObject_GetAttr(frame, f_code);
    if (!code) return -1;
    long answer = kind_of(frame, code), kind = answer < 0 ? -1 : answer % FRAME_KINDS;
    if (kind == FRAME_MXNET) *via = (uint32_t)(answer / FRAME_KINDS);
    if (kind == FRAME_USER || (kind == FRAME_LIBRARY && !location->src)) {
        long src = src_of(frame, code);
        if (src < 0)
            kind = -1;
        else
            *location = (struct location){(uint32_t)src, *via};
    }
    Py_DECREF(code);
    return kind;
}

bool locate_caller(struct location *location) {
    *location = (struct location){0};
    uint32_t via = 0;
    PyObject *frame = classify_frame ? (PyObject *)PyEval_GetFrame() : NULL;
    Py_XINCREF(frame);
    while (frame && frame != Py_None && visit(frame, &via, location) > FRAME_USER) {
        PyObject *caller = get_back ? get_back(frame) : PyObject_GetAttr(frame, f_back);
        Py_DECREF(frame);
        frame = caller;
    }
    Py_XDECREF(frame);
    return !PyErr_Occurred();
}
