#include "stacks/tree.h"

#include "base/hash.h"
#include "base/heap.h"
#include "base/map.h"
#include "base/threads.h"
#include "messages.h"
#include "stacks/paths.h"

enum { MAX_FUNCTIONS = 32768, MAX_NAME_BYTES = 8 << 20, MAX_NAME_LENGTH = 256 };
enum { NO_FUNCTION, OUTER_FRAMES, TOO_MANY_STACKS, AGENTS_FUNCTION, FIRST_FUNCTION };

static struct function functions[MAX_FUNCTIONS];
static struct frame frames[MAX_FRAMES];
static atomic_bool is_full;

/* For adding. Its holder has its signals blocked, and a fork waits for it. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct map function_ids, frame_ids;
static uint32_t next_function = FIRST_FUNCTION, next_frame = 1;
static size_t name_bytes;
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

__attribute__((constructor)) static void begin_tree(void) {
    functions[OUTER_FRAMES].name = "(outer frames)";
    functions[TOO_MANY_STACKS].name = "(too many stacks)";
    pthread_atfork(lock, unlock, unlock);
}

static uint32_t add_function(uint64_t key, struct function function) {
    size_t name_length = strnlen(function.name, MAX_NAME_LENGTH),
           path_length = strlen(function.path);
    bool has_room = next_function < MAX_FUNCTIONS && name_bytes < MAX_NAME_BYTES;
    char *text = has_room ? heap_take(name_length + path_length + 2) : NULL;
    if (!text) return NO_FUNCTION;
    name_bytes += name_length + path_length;
    function.name = memcpy(text, function.name, name_length);
    function.path = memcpy(text + name_length + 1, function.path, path_length);
    functions[next_function] = function;
    map_put(&function_ids, key, (void *)(uintptr_t)next_function);
    return next_function++;
}

uint32_t mxp_function(const char *name, const char *filename, uint32_t first_line,
                      uint32_t code_flags, uintptr_t globals) {
    enum { CO_GENERATOR = 0x20 };
    char path[MAX_PATH_SIZE];
    struct function function = {name, path, first_line, path_owner(filename, globals),
                                code_flags & CO_GENERATOR};
    if (function.owner == OWNER_AGENT) return AGENTS_FUNCTION;
    mxp_name_file(filename, path);
    uint64_t key = (uint64_t)first_line << 8 | function.owner << 1 | function.is_generator;
    key = hash_bytes(hash_bytes(key, name, strnlen(name, MAX_NAME_LENGTH)), path, strlen(path)) | 1;
    lock();
    uint32_t id = (uint32_t)(uintptr_t)map_get(&function_ids, key);
    if (!id) id = add_function(key, function);
    unlock();
    return id;
}

/* 0 where the frame is new, and the tree has `limit` frames. */
static uint32_t child(uint32_t parent, struct code_line at, uint32_t limit) {
    uint64_t key = (uint64_t)parent << 47 | (uint64_t)at.function << 32 | at.line;
    uint32_t id = (uint32_t)(uintptr_t)map_get(&frame_ids, key);
    if (id || !at.function || next_frame >= limit) return id;
    if (!map_put(&frame_ids, key, (void *)(uintptr_t)next_frame)) return 0;
    frames[next_frame] = (struct frame){parent, at};
    return next_frame++;
}
_Static_assert(MAX_FUNCTIONS <= 1 << 15 && MAX_FRAMES <= 1 << 17, "a frame's key is exact");

/* False where it does not fit. */
static bool add_whole(const struct code_line *lines, size_t count, bool is_cut, uint32_t *id) {
    *id = is_cut ? child(0, (struct code_line){OUTER_FRAMES, 0}, MAX_WHOLE_FRAMES) : 0;
    if (is_cut && !*id) return false;
    while (count--)
        if (lines[count].function != AGENTS_FUNCTION &&
            !(*id = child(*id, lines[count], MAX_WHOLE_FRAMES)))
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
        if (lines[count].function == AGENTS_FUNCTION) continue;
        uint32_t deeper = child(id, lines[count = innermost], MAX_FRAMES);
        if (!deeper) break;
        id = deeper;
    }
    return id;
}

uint32_t tree_add_stack(const struct code_line *lines, size_t count, bool is_cut) {
    uint32_t id;
    lock();
    bool is_whole = add_whole(lines, count, is_cut, &id);
    if (!is_whole) id = add_shortened(lines, count);
    unlock();
    if (!is_whole && !atomic_exchange(&is_full, true))
        warn_user("the program's stacks have over %d distinct frames or %d functions, so new ones "
                  "appear shortened, under \"%s\". Lines and times stay exact. Record less with "
                  "MXPROF_STEPS",
                  MAX_WHOLE_FRAMES, MAX_FUNCTIONS, functions[TOO_MANY_STACKS].name);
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
