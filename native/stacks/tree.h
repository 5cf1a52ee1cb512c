/* The process's Python stacks, as one tree of frames. A stack is the id of its innermost frame.
 * The hooks and the sampler both add to it. It is bounded, nothing in it ever changes, and reading
 * takes no lock. */
#ifndef MXPROF_TREE_H
#define MXPROF_TREE_H

#include "api.h"

enum {
    MAX_STACK_DEPTH = 1024,
    MAX_STACK_IDS = MAX_STACK_DEPTH + 1, /* with a root that is no function */
    MAX_WHOLE_FRAMES = 65536,
    MAX_FRAMES = MAX_WHOLE_FRAMES + 16384 /* the rest are for shortened stacks */
};

struct function {
    const char *name, *path; /* a root that is no function has no path */
    uint32_t first_line;
    uint32_t lines_before; /* in its cell. `first_line` and the lines of frames include them */
    enum code_owner owner;
    bool is_generator;
};

/* `function` is from mxp_function(). */
struct code_line {
    uint32_t function, line;
};

struct frame {
    uint32_t parent;
    struct code_line at;
};

/* `lines` are innermost first. `is_cut` says that the stack had more. 0 for an empty stack. */
uint32_t tree_add_stack(const struct code_line *lines, size_t count, bool is_cut);
/* Lists the ids of a stack's frames, innermost first, and returns how many. */
size_t tree_list_frames(uint32_t stack, uint32_t ids[static MAX_STACK_IDS]);
const struct frame *tree_frame(uint32_t id);
const struct function *tree_function(uint32_t id);
bool tree_is_full(void);

#endif
