#include "stacks/tree.h"

#include "base/hash.h"
#include "base/texts.h"
#include "base/threads.h"
#include "messages.h"
#include "stacks/paths.h"

enum { MAX_FUNCTIONS = 32768, MAX_NAME_LENGTH = 256 };
enum { FUNCTION_SLOTS = 2 * MAX_FUNCTIONS, FRAME_SLOTS = 1 << 17 };
_Static_assert(FRAME_SLOTS > MAX_FRAMES * 3 / 2, "a search for a free slot soon ends");
enum {
    NO_FUNCTION,
    OUTER_FRAMES,
    TOO_MANY_STACKS,
    AGENTS_FUNCTION,
    SHELLS_FUNCTION,
    CELL_MAGIC,
    FIRST_FUNCTION
};

static struct function functions[MAX_FUNCTIONS];
static struct frame frames[MAX_FRAMES];
static atomic_bool is_full;

/* For adding. Its holder has its signals blocked. An id is stored last, so a fork may come at
 * any moment. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static _Atomic uint16_t function_ids[FUNCTION_SLOTS];
static _Atomic uint32_t frame_ids[FRAME_SLOTS];
static uint32_t next_function = FIRST_FUNCTION, next_frame = 1;
static sigset_t holders_signals;

static void lock(void) {
    sigset_t signals = signals_block();
    pthread_mutex_lock(&mutex);
    holders_signals = signals;
}

static void unlock(void) {
    sigset_t signals = holders_signals;
    pthread_mutex_unlock(&mutex);
    signals_restore(&signals);
}

/* A lock around the fork could enclose MXNet's handlers, whose new threads would get its mask. */
static void unlock_in_child(void) {
    pthread_mutex_init(&mutex, NULL);
}

__attribute__((constructor)) static void begin_tree(void) {
    functions[OUTER_FRAMES].name = "(outer frames)";
    functions[TOO_MANY_STACKS].name = "(too many stacks)";
    pthread_atfork(NULL, NULL, unlock_in_child);
}

/* NULL where there is no room. */
static const char *interned(const char *text, size_t length) {
    uint32_t id = text_try_intern(TEXT_FUNCTION, text, length);
    return id || !length ? mxp_text(id) : NULL;
}

/* Its name and path are interned, so their addresses tell them apart. */
static uint32_t find_function(struct function wanted) {
    size_t slot =
        hash_pair(hash_pair((uintptr_t)wanted.name, (uintptr_t)wanted.path), wanted.first_line);
    for (; function_ids[slot %= FUNCTION_SLOTS]; slot++) {
        const struct function *old = &functions[function_ids[slot]];
        if (old->name == wanted.name && old->path == wanted.path &&
            old->first_line == wanted.first_line && old->owner == wanted.owner &&
            old->is_generator == wanted.is_generator)
            return function_ids[slot];
    }
    if (next_function == MAX_FUNCTIONS || !room_take(TEXT_FUNCTION, sizeof wanted))
        return NO_FUNCTION;
    uint32_t id = next_function++;
    functions[id] = wanted;
    return function_ids[slot] = (uint16_t)id;
}

uint32_t mxp_function(const char *name, const char *filename, uint32_t first_line,
                      uint32_t code_flags, uintptr_t globals) {
    enum { CO_GENERATOR = 0x20 };
    char path[MAX_PATH_SIZE];
    struct function function = {
        name, path, first_line, 0, path_owner(filename, globals), code_flags & CO_GENERATOR};
    if (function.owner == OWNER_AGENT)
        return strstr(filename, "/notebook/recorder.py") ? CELL_MAGIC : AGENTS_FUNCTION;
    if (path_is_shells_helper(filename, name)) return AGENTS_FUNCTION;
    if (mxp_is_shell(filename, name)) return SHELLS_FUNCTION;
    function.first_line += function.lines_before = mxp_name_file(filename, name, path);
    function.name = interned(name, strnlen(name, MAX_NAME_LENGTH));
    function.path = interned(path, strlen(path));
    if (!function.name || !function.path) return NO_FUNCTION;
    lock();
    uint32_t id = find_function(function);
    unlock();
    return id;
}

/* 0 where the frame is new, and the tree has `limit` frames. */
static uint32_t child(uint32_t parent, struct code_line at, uint32_t limit) {
    if (at.line) at.line += functions[at.function].lines_before;
    struct frame frame = {parent, at};
    size_t slot = hash_word((uint64_t)parent << 47 | (uint64_t)at.function << 32 | at.line);
    for (; frame_ids[slot %= FRAME_SLOTS]; slot++)
        if (!memcmp(&frames[frame_ids[slot]], &frame, sizeof frame)) return frame_ids[slot];
    if (!at.function || next_frame >= limit) return 0;
    uint32_t id = next_frame++;
    frames[id] = frame;
    return frame_ids[slot] = id;
}

static bool is_left_out(struct code_line at) {
    return at.function == AGENTS_FUNCTION || at.function == SHELLS_FUNCTION;
}

/* How many of the innermost frames are the program's. Under IPython it begins at the user's code
 * that the shell has called, and neither a thread that the shell has to itself nor `%%mxprof` is
 * part of it. */
static size_t count_programs_frames(const struct code_line *lines, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (lines[i].function == CELL_MAGIC) return 0;
    bool is_in_shell = false, is_programs = false;
    for (size_t depth = count; depth; depth--) {
        uint32_t id = lines[depth - 1].function;
        enum code_owner owner = id >= FIRST_FUNCTION ? functions[id].owner : OWNER_LIBRARY;
        if (owner == OWNER_USER && is_in_shell) return depth;
        is_programs |= owner != OWNER_LIBRARY;
        is_in_shell |= id == SHELLS_FUNCTION;
    }
    return is_in_shell && !is_programs ? 0 : count;
}

/* False where it does not fit. */
static bool add_whole(const struct code_line *lines, size_t count, bool is_cut, uint32_t *id) {
    *id = is_cut ? child(0, (struct code_line){OUTER_FRAMES, 0}, MAX_WHOLE_FRAMES) : 0;
    if (is_cut && !*id) return false;
    while (count--)
        if (!is_left_out(lines[count]) && !(*id = child(*id, lines[count], MAX_WHOLE_FRAMES)))
            return false;
    return true;
}

/* It is recursion that fills the tree. So from a function's outermost call this goes straight to
 * its innermost, which keeps each function's self time right. */
static uint32_t add_shortened(const struct code_line *lines, size_t count) {
    uint32_t id = child(0, (struct code_line){TOO_MANY_STACKS, 0}, MAX_FRAMES);
    while (id && count--) {
        size_t innermost = 0;
        while (lines[innermost].function != lines[count].function) innermost++;
        if (is_left_out(lines[count])) continue;
        uint32_t deeper = child(id, lines[count = innermost], MAX_FRAMES);
        if (!deeper) break;
        id = deeper;
    }
    return id;
}

uint32_t tree_add_stack(const struct code_line *lines, size_t count, bool is_cut) {
    uint32_t id;
    count = count_programs_frames(lines, count);
    lock();
    bool is_whole = add_whole(lines, count, is_cut, &id);
    if (!is_whole) id = add_shortened(lines, count);
    unlock();
    if (!is_whole && !atomic_exchange(&is_full, true))
        warn_user(
            "the program's stacks have over %d distinct frames, or too many functions, so new ones "
            "appear shortened, under \"%s\". Lines and times stay exact. Record less with "
            "MXPROF_STEPS",
            MAX_WHOLE_FRAMES, functions[TOO_MANY_STACKS].name);
    return id;
}

size_t tree_list_frames(uint32_t stack, uint32_t ids[static MAX_STACK_IDS]) {
    size_t count = 0;
    for (; stack; stack = frames[stack].parent) ids[count++] = stack;
    return count;
}

const struct frame *tree_frame(uint32_t id) {
    return &frames[id];
}

const struct function *tree_function(uint32_t id) {
    return &functions[id];
}

bool tree_is_full(void) {
    return is_full;
}
