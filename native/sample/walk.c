/* A function may return before its frame is read. The frame then still says which function it was
 * and who called it, and is accepted: to insist on a stack that stands still would count short
 * functions too seldom. Only a stack that makes no sense is read again. */
#include "sample/walk.h"

#include "sample/code.h"
#include "sample/peek.h"
#include "stacks/layout.h"

enum { PAGE = 4096, MAX_FRAME_SIZE = 128, ATTEMPTS = 8 };

struct raw_frame {
    uintptr_t address, code, globals, caller;
    uint32_t instruction;
    bool is_generators, may_be_root;
};

/* From the start of a frame's page to the frame's end. Since Python 3.11 its callers lie there, so
 * they are all read in one moment. */
struct window {
    uintptr_t start, end;
    uint8_t bytes[PAGE + MAX_FRAME_SIZE];
};

static bool is_set(const uint8_t *frame, struct mxp_field field) {
    uint64_t value = 0;
    memcpy(&value, frame + field.offset, field.size);
    return value;
}

static bool read_frame(struct window *window, uintptr_t address, struct raw_frame *frame) {
    const struct mxp_python_layout *layout = python_layout;
    uintptr_t end = address + layout->frame_size;
    if (end < address) return false;
    if (address < window->start || end > window->end) {
        window->start = layout->code_local_count ? address - address % PAGE : address;
        window->end = end;
        if (!peek(window->bytes, window->start, end - window->start)) return false;
    }
    const uint8_t *bytes = window->bytes + (address - window->start);
    *frame = (struct raw_frame){address,
                                word_at(bytes, layout->frame_code),
                                word_at(bytes, layout->frame_globals),
                                word_at(bytes, layout->frame_caller),
                                number_at(bytes, layout->frame_instruction),
                                is_set(bytes, layout->frame_is_generators),
                                is_set(bytes, layout->frame_may_be_root)};
    return true;
}

/* A generator forgets its caller when it yields. A busy one will soon have it again. */
static bool read_linked_frame(struct window *window, uintptr_t address, struct raw_frame *frame) {
    for (int attempt = 0; attempt < ATTEMPTS && read_frame(window, address, frame); attempt++) {
        if (frame->caller || !frame->is_generators) return frame->caller || frame->may_be_root;
        window->end = 0;
    }
    return false;
}

/* Since Python 3.11, a frame that Python code calls lies straight after its caller's, or else at
 * the start of a new chunk. If not, another function has taken the caller's place. */
static bool fits_after(const struct raw_frame *callee, const struct raw_frame *caller,
                       const struct code *code) {
    enum { CHUNK_HEADER = 24 };
    return !code->frame_size || callee->may_be_root || callee->is_generators ||
           caller->is_generators || callee->address == caller->address + code->frame_size ||
           callee->address % PAGE == CHUNK_HEADER;
}

static bool try_walk(uintptr_t thread_state, uint32_t *stack) {
    static struct raw_frame frames[MAX_STACK_DEPTH];
    static struct code_line lines[MAX_STACK_DEPTH];
    static struct window window;
    const struct mxp_python_layout *layout = python_layout;
    uintptr_t address;
    if (!peek(&address, thread_state + layout->thread_frame, sizeof address)) return false;
    if (layout->cframe_frame && !peek(&address, address + layout->cframe_frame, sizeof address))
        return false;

    /* Code objects come afterwards, since they change far more slowly than frames. */
    size_t count = 0;
    for (window.end = 0; address && count < MAX_STACK_DEPTH; address = frames[count++].caller) {
        if (!read_linked_frame(&window, address, &frames[count])) return false;
        if (count && frames[count].caller == frames[count / 2].address) return false; /* a cycle */
    }
    for (size_t i = 0; i < count; i++) {
        struct code *code = code_at(frames[i].code, frames[i].globals);
        if (!code || (i && !fits_after(&frames[i - 1], &frames[i], code))) return false;
        lines[i] = (struct code_line){code->function, code_line_of(code, frames[i].instruction)};
    }
    *stack = tree_add_stack(lines, count, address != 0);
    return true;
}

bool walk_stack(uintptr_t thread_state, uint32_t *stack) {
    for (int attempt = 0; attempt < ATTEMPTS; attempt++)
        if (try_walk(thread_state, stack)) return true;
    return false;
}
