/* The memory that the program holds: its arrays, in its own order of allocations and frees.
 *
 * The engine allocates and frees as its workers get round to it. Here each change counts at the
 * moment when Python asked for it, so the figures are those of an engine that never lags. Changes
 * arrive late and out of that order, and wait in a queue until no earlier one can come. */
#ifndef MXPROF_HELD_H
#define MXPROF_HELD_H

#include "model/usage.h"
#include "output/sink.h"

/* Of one device. Its owners are lines. */
struct held_device {
    struct usage usage; /* first, so that an owner leads to its device */
    uint32_t name;
    uint64_t step_peak, written_peak;
    struct owner *changed; /* in this step, linked by `next_changed` */
    struct held_device *next;
};

/* Without an owner, it is the end of a step, or of `test`. */
struct held_change {
    uint64_t time, serial;
    int64_t bytes;
    struct owner *owner;
    uint32_t test;
    bool is_recorded;
};

struct held {
    struct held_change *queue; /* a binary heap */
    size_t count, capacity;
    bool has_long_queue; /* of operators */
    uint64_t last_serial;
    struct held_device *devices;
    /* Until then a worker ran operators that were queued in a pause, at unknown times. No peak
     * counts before the next step or test has ended. */
    uint64_t unordered_until;
    bool is_resting; /* in a pause, once all that was recorded is applied: order has no effect */
    uint32_t test;
    struct usage of_test; /* the arrays that it made */
};

void held_add(struct held *held, struct sink *sink, struct held_change change);
void held_trim(struct held *held);
/* Applies the changes up to `time`. */
void held_settle(struct held *held, struct sink *sink, uint64_t time);

#endif
