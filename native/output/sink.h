/* Where the model sends its events, once each is complete. */
#ifndef MXPROF_SINK_H
#define MXPROF_SINK_H

#include "model/span.h"

/* The first three are text ids. */
struct counter {
    uint32_t category, name, key;
};

/* Where a Python thread was found at `start`, and until when that stands. */
struct stack_sample {
    uint64_t start, end;
    uint32_t tid, stack;
    enum thread_state state;
};

struct child_death {
    uint64_t time;
    int pid, signal_number;
    bool is_by_parent; /* this process had sent it that signal */
};

enum { MAX_HELD_LINES = 16 };

/* What a device held in the step that ends at `time`, or else what `test` held. */
struct held_step {
    uint64_t time, peak;
    uint32_t device, test;
    size_t line_count;
    struct held_line {
        uint32_t src;
        uint64_t bytes;
    } lines[MAX_HELD_LINES]; /* those whose bytes changed in the step, or that held most at the
                                test's peak */
};

/* A GPU had no room for `requested` bytes. The pool's bytes are those from just before. */
struct out_of_memory {
    uint64_t time, requested, reserved, idle, free, total;
    uint32_t device, operator_name;
    struct origin origin;
    const struct usage *usage;
};

/* The first two are text ids. */
struct loop_id {
    uint32_t src, lines;
    bool is_inference;
};

static inline bool is_same_loop(struct loop_id one, struct loop_id other) {
    return one.src == other.src && one.lines == other.lines &&
           one.is_inference == other.is_inference;
}

enum time_part {
    PART_DISPATCH,
    PART_DATA,
    PART_PYTHON,
    PART_ASLEEP, /* of PART_PYTHON */
    PART_COMPUTE,
    PART_COMMUNICATION,
    PART_COPY,
    PART_UNEXPLAINED,
    TIME_PARTS
};

/* A step at the engine's pace, or the request around it. Either took `ns`, until `end`. */
struct step_time {
    enum step_time_kind { STEP_OVER, REQUEST_SO_FAR, REQUEST_OVER } kind;
    struct loop_id loop;
    uint32_t index, tid;
    bool enters_loop;
    uint64_t marked_at; /* the end of the step's span */
    uint64_t end, ns, busy;
    int64_t parts[TIME_PARTS]; /* since the last; a wait that is explained late corrects them */
};

struct sink {
    /* `track` is the name of the span's thread or lane. */
    void (*span)(struct sink *, const struct span *, const char *track);
    void (*counter)(struct sink *, const struct counter *, uint64_t time, int64_t value);
    void (*marker)(struct sink *, const struct record *, uint32_t tid);
    void (*sample)(struct sink *, const struct stack_sample *);
    void (*pause)(struct sink *, uint64_t from, uint64_t until);
    void (*child_death)(struct sink *, const struct child_death *);
    void (*held)(struct sink *, const struct held_step *);
    void (*out_of_memory)(struct sink *, const struct out_of_memory *);
    void (*step_time)(struct sink *, const struct step_time *);
};

#endif
