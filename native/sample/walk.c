/* A function may return before its frame is read. The frame then still says which function it was
 * and who called it, and is accepted: to insist on a stack that stands still would count short
 * functions too seldom. Only a stack that makes no sense is read again. */
#include "sample/walk.h"

#include "sample/code.h"
#include "sample/peek.h"
#include "stacks/layout.h"

/* The smallest page. Arm's larger ones are multiples, so a part of one is as safe to read. */
enum { PAGE = 4096, ATTEMPTS = 8 };

struct raw_frame {
    uintptr_t address, code, globals, caller;
    uint32_t instruction;
    bool is_generators, may_be_root, is_executing;
};

/* A copy of a frame. Since Python 3.11 it has the frame's whole page, where its callers and callees
 * lie, so they are all read in one moment. */
struct window {
    uintptr_t start, end;
    uint8_t bytes[2 * PAGE];
};

static bool is_set(const uint8_t *frame, struct mxp_field field) {
    uint64_t value = 0;
    memcpy(&value, frame + field.offset, field.size);
    return value;
}

static bool read_frame(struct window *window, uintptr_t address, struct raw_frame *frame) {
    const struct mxp_python_layout *layout = python_layout;
    uintptr_t end = address + layout->frame_size;
    if (end + PAGE < address) return false;
    if (address < window->start || end > window->end) {
        size_t unit = layout->frame_stack_top ? PAGE : 1;
        window->start = address / unit * unit;
        window->end = (end + unit - 1) / unit * unit;
        if (!peek(window->bytes, window->start, window->end - window->start)) {
            window->end = 0;
            return false;
        }
    }
    const uint8_t *bytes = window->bytes + (address - window->start);
    *frame = (struct raw_frame){address,
                                word_at(bytes, layout->frame_code),
                                word_at(bytes, layout->frame_globals),
                                word_at(bytes, layout->frame_caller),
                                number_at(bytes, layout->frame_instruction),
                                is_set(bytes, layout->frame_is_generators),
                                is_set(bytes, layout->frame_may_be_root),
                                (int32_t)number_at(bytes, layout->frame_stack_top) < 0};
    return true;
}

/* A generator forgets its caller when it yields. A busy one will soon have it again. One that never
 * has any is a root: native code drives it. */
static bool read_linked_frame(struct window *window, uintptr_t address, bool is_last_try,
                              struct raw_frame *frame) {
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        if (!read_frame(window, address, frame)) return false;
        if (frame->caller || !frame->is_generators) return frame->caller || frame->may_be_root;
        window->end = 0;
    }
    return is_last_try;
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

static bool read_callee(struct window *window, const struct raw_frame *frame,
                        struct raw_frame *callee) {
    const struct code *code = code_at(frame->code, frame->globals);
    uintptr_t address = code ? frame->address + code->frame_size : 0;
    return address && address + python_layout->frame_size <= window->end &&
           read_frame(window, address, callee) && callee->caller == frame->address &&
           !callee->may_be_root;
}

/* Since Python 3.11, the next function to be called takes the place of one that has returned. So
 * the thread's pointer, which was read a moment earlier, yields to what the copy shows. */
static uintptr_t innermost_in_copy(struct window *window, uintptr_t address) {
    struct raw_frame innermost, frame;
    if (!read_frame(window, address, &innermost)) return address;
    for (frame = innermost; !frame.may_be_root && frame.caller >= window->start &&
                            frame.caller < frame.address &&
                            read_frame(window, frame.caller, &frame);)
        if (frame.is_executing) innermost = frame; /* so what it had called has returned */
    while (!innermost.is_executing && !innermost.is_generators &&
           read_callee(window, &innermost, &frame))
        innermost = frame;
    return innermost.address;
}

static bool try_walk(uintptr_t thread_state, bool is_last_try, uint32_t *stack) {
    static struct raw_frame frames[MAX_STACK_DEPTH];
    static struct code_line lines[MAX_STACK_DEPTH];
    static struct window window;
    const struct mxp_python_layout *layout = python_layout;
    uintptr_t address;
    if (!peek(&address, thread_state + layout->thread_frame, sizeof address)) return false;
    if (layout->cframe_frame && !peek(&address, address + layout->cframe_frame, sizeof address))
        return false;

    window.end = 0;
    if (address && layout->frame_stack_top) address = innermost_in_copy(&window, address);

    /* Code objects come afterwards, since they change far more slowly than frames. */
    size_t count = 0;
    for (; address && count < MAX_STACK_DEPTH; address = frames[count++].caller) {
        if (!read_linked_frame(&window, address, is_last_try, &frames[count])) return false;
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

uint32_t walk_stack(uintptr_t thread_state) {
    uint32_t stack;
    for (int attempt = 0; attempt < ATTEMPTS; attempt++)
        if (try_walk(thread_state, attempt == ATTEMPTS - 1, &stack)) return stack;
    return 0;
}
