#include "python/locate.h"

#include <dlfcn.h>

#include "base/clock.h"
#include "base/hash.h"
#include "base/texts.h"
#include "stacks/layout.h"
#include "stacks/tree.h"

/* In the stable ABI, but Python 3.8's limited headers do not declare it. */
struct _frame;
PyAPI_FUNC(int) PyFrame_GetLineNumber(struct _frame *frame);

enum { ANSWER_SLOTS = 32768, MAX_ANSWERS = ANSWER_SLOTS * 3 / 4, MAX_ABANDONED = 64 };
_Static_assert(MAX_FRAMES <= 1 << ORIGIN_ID_BITS && MAX_TEXTS <= 1 << ORIGIN_ID_BITS, "ids fit");

static PyObject *classify_frame, *describe_line, *identify_function, *f_code, *f_back, *f_lasti;
/* Faster than the attributes, where this Python has them. */
static PyObject *(*get_code)(PyObject *frame), *(*get_back)(PyObject *frame);

/* Keyed by the addresses of code objects, which `pinned` keeps from being reused. */
enum cache { OWNERS, SOURCES, FUNCTIONS, LINES, LOCATIONS };
static struct answer {
    uint64_t key;
    long value;
} known_answers[ANSWER_SLOTS];
static PyObject *pinned;
static uint64_t answers, clearings;

bool locate_configure(PyObject *classify, PyObject *describe, PyObject *identify) {
    Py_INCREF(classify);
    Py_INCREF(describe);
    Py_INCREF(identify);
    classify_frame = classify;
    describe_line = describe;
    identify_function = identify == Py_None ? NULL : identify;
    *(void **)&get_code = dlsym(RTLD_DEFAULT, "PyFrame_GetCode");
    *(void **)&get_back = dlsym(RTLD_DEFAULT, "PyFrame_GetBack");
    return (f_lasti = PyUnicode_InternFromString("f_lasti")) &&
           (f_code = PyUnicode_InternFromString("f_code")) &&
           (f_back = PyUnicode_InternFromString("f_back")) && (pinned = PyDict_New());
}

/* The lowest bits of a key say nothing. So they tell the caches apart, and keep it from being 0. */
static uint64_t key_in(enum cache cache, uint64_t key) {
    return (key & ~UINT64_C(7)) | (cache + 1);
}

static struct answer *slot_for(uint64_t key) {
    size_t slot = hash_word(key) % ANSWER_SLOTS;
    while (known_answers[slot].key && known_answers[slot].key != key)
        slot = (slot + 1) % ANSWER_SLOTS;
    return &known_answers[slot];
}

/* -1 where it is not known. */
static long recall(enum cache cache, uint64_t key) {
    const struct answer *answer = slot_for(key_in(cache, key));
    return answer->key ? answer->value : -1;
}

/* Code objects that the program has let go of, as one that calls `exec` in a loop does. */
static size_t count_abandoned(void) {
    size_t count = 0;
    PyObject *code;
    for (Py_ssize_t position = 0; PyDict_Next(pinned, &position, NULL, &code);)
        count += Py_REFCNT(code) == 1;
    return count;
}

/* Returns `value`, or -1 with an error set. */
static long remember(enum cache cache, uint64_t key, PyObject *code, long value) {
    Py_ssize_t count = PyDict_Size(pinned);
    PyObject *address = value < 0 ? NULL : PyLong_FromVoidPtr(code);
    bool is_pinned = address && PyDict_SetItem(pinned, address, code) == 0;
    Py_XDECREF(address);
    if (!is_pinned) return -1;
    bool is_time_to_count = PyDict_Size(pinned) > count && count % MAX_ABANDONED == 0;
    bool clears =
        ++answers > MAX_ANSWERS || (is_time_to_count && count_abandoned() >= MAX_ABANDONED);
    if (!clears) {
        *slot_for(key_in(cache, key)) = (struct answer){key_in(cache, key), value};
    } else {
        memset(known_answers, 0, sizeof known_answers);
        answers = 0;
        clearings++;
        PyDict_Clear(pinned);
    }
    return value;
}

static long as_number(PyObject *answer) {
    long value = answer ? PyLong_AsLong(answer) : -1;
    Py_XDECREF(answer);
    return value;
}

static long ask_about_code(enum cache cache, PyObject *function, PyObject *frame, PyObject *code) {
    long known = recall(cache, (uintptr_t)code);
    if (known >= 0) return known;
    return remember(cache, (uintptr_t)code, code,
                    as_number(interpreter_call(function, "(O)", frame)));
}

/* Finding the line takes longer the further down it is, so the instruction is the key. */
static long ask_about_line(enum cache cache, PyObject *frame, PyObject *code) {
    PyObject *instruction = PyObject_GetAttr(frame, f_lasti);
    if (!instruction) return -1;
    uint64_t key = hash_pair((uintptr_t)code, PyLong_AsUnsignedLongMask(instruction)) | 1;
    Py_DECREF(instruction);
    long known = recall(cache, key);
    if (known >= 0) return known;
    int line = PyFrame_GetLineNumber((struct _frame *)frame);
    return remember(cache, key, code,
                    cache == SOURCES
                        ? as_number(interpreter_call(describe_line, "(Oi)", code, line))
                    : line > 0 ? line
                               : 0);
}

struct search {
    struct location location;
    uint32_t via;
    bool has_users_line;
    size_t depth;
    struct code_line lines[MAX_STACK_DEPTH];
};

static bool look_for_src(struct search *search, PyObject *frame, PyObject *code) {
    long answer = ask_about_code(OWNERS, classify_frame, frame, code), owner = answer % OWNER_KINDS;
    if (owner == OWNER_MXNET) search->via = (uint32_t)(answer / OWNER_KINDS);
    if (owner != OWNER_USER && (owner != OWNER_LIBRARY || search->location.src)) return answer >= 0;
    long src = ask_about_line(SOURCES, frame, code);
    search->location = (struct location){.src = (uint32_t)src, .via = search->via};
    search->has_users_line = owner == OWNER_USER;
    return src >= 0;
}

static bool add_line(struct search *search, PyObject *frame, PyObject *code) {
    long function = ask_about_code(FUNCTIONS, identify_function, frame, code);
    long line = function < 0 ? -1 : ask_about_line(LINES, frame, code);
    search->lines[search->depth] = (struct code_line){(uint32_t)function, (uint32_t)line};
    return line >= 0;
}

static bool visit(struct search *search, PyObject *frame) {
    PyObject *code = get_code ? get_code(frame) : PyObject_GetAttr(frame, f_code);
    bool wants_line = identify_function && search->depth < MAX_STACK_DEPTH;
    bool is_done = code && (search->has_users_line || look_for_src(search, frame, code)) &&
                   (!wants_line || add_line(search, frame, code));
    Py_XDECREF(code);
    search->depth++;
    return is_done;
}

static bool needs_more(const struct search *search) {
    return !search->has_users_line || (identify_function && search->depth < MAX_STACK_DEPTH);
}

/* Through Python's public functions. Returns how many frames decided the result. It is not inlined,
 * or every hook would take its room on the C stack. */
__attribute__((noinline)) static size_t search_stack(struct location *location) {
    struct search search;
    memset(&search, 0, offsetof(struct search, lines));
    PyObject *frame = (PyObject *)PyEval_GetFrame();
    Py_XINCREF(frame);
    while (frame && frame != Py_None && needs_more(&search) && visit(&search, frame)) {
        PyObject *caller = get_back ? get_back(frame) : PyObject_GetAttr(frame, f_back);
        Py_DECREF(frame);
        frame = caller;
    }
    bool is_cut = search.depth > MAX_STACK_DEPTH || (frame && frame != Py_None);
    Py_XDECREF(frame);
    if (PyErr_Occurred()) return 0;
    *location = search.location;
    if (identify_function)
        location->stack =
            tree_add_stack(search.lines, earlier(search.depth, MAX_STACK_DEPTH), is_cut);
    return search.depth;
}

/* A hash of each frame's code and instruction, which takes a few nanoseconds a frame. */
static uint64_t fingerprint(const struct mxp_python_layout *layout, bool *is_whole) {
    const void *frame = (void *)word_at(PyThreadState_Get(), layout->thread_frame);
    if (layout->cframe_frame) frame = (void *)word_at(frame, layout->cframe_frame);
    uint64_t hash = 0;
    for (size_t depth = 0; frame && depth <= MAX_STACK_DEPTH; depth++) {
        uint64_t instruction = number_at(frame, layout->frame_instruction);
        hash = hash_word(hash ^ word_at(frame, layout->frame_code) ^ instruction << 32);
        frame = (void *)word_at(frame, layout->frame_caller);
    }
    if (is_whole) *is_whole = !frame;
    return hash | 1;
}

uint64_t locate_stack_key(void) {
    bool is_whole = false;
    uint64_t key = python_layout ? fingerprint(python_layout, &is_whole) : 0;
    return is_whole ? key : 0;
}

bool locate_caller(struct location *location) {
    union {
        struct location location;
        long number;
    } found = {.number = 0};
    *location = found.location;
    if (!classify_frame) return true;
    uint64_t key = python_layout ? fingerprint(python_layout, NULL) : 0,
             clearings_before = clearings;
    if ((found.number = recall(LOCATIONS, key)) < 0) {
        found.number = 0;
        size_t depth = search_stack(&found.location);
        /* After a clearing, some of its code objects are no longer pinned. */
        if (key && depth && depth <= MAX_STACK_DEPTH && clearings == clearings_before)
            remember(LOCATIONS, key, Py_None, found.number);
        if (PyErr_Occurred()) return false;
    }
    *location = found.location;
    return true;
}
