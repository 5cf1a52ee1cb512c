/* A run of any length as a bounded row of intervals, which get longer with age. */
#ifndef MXPROF_INTERVALS_H
#define MXPROF_INTERVALS_H

#include "history/event.h"
#include "history/interval.h"
#include "model/timeline.h"

enum { MAX_INTERVALS = 128, KNOWN_LOOPS = 16 };

struct intervals {
    const struct timeline *timeline;
    uint64_t began;
    size_t count;
    struct interval *closed[MAX_INTERVALS + 1];
    struct interval open; /* its `until` is the latest time that is known */
    struct map costs;     /* of the open one */
    uint64_t paused;      /* in the open one, but for a pause that goes on */
    struct {
        uint64_t busy, in_calls, calls;
    } before; /* the model's totals at its start */
    struct current_level {
        int64_t value;
        uint64_t since;
    } levels[MAX_LEVELS];
    struct map first_held; /* the bytes of each line as the history began */
    struct known_loop {
        struct loop_id id;
        uint64_t step_ns, steps_in_entry;
    } loops[KNOWN_LOOPS];
    uint64_t step_ns; /* of the latest step */
};

/* A counter is written only when it changes, so call this from the recording's start on. */
void intervals_note_counter(struct intervals *intervals, const struct event *event);

void intervals_begin(struct intervals *intervals, const struct timeline *timeline, uint64_t now);
void intervals_add(struct intervals *intervals, const struct event *event);
void intervals_add_held(struct intervals *intervals, const struct held_step *step);
/* Takes out of `time` what is not the loop's, and returns the time of the loop's step before. */
uint64_t intervals_add_step(struct intervals *intervals, struct step_time *time);
void intervals_advance(struct intervals *intervals, uint64_t now);

/* The open one, as if it ended now. */
void intervals_copy_open(const struct intervals *intervals, struct interval *copy);
void intervals_limit(struct intervals *intervals, size_t count);
void intervals_clear(struct intervals *intervals);

#endif
