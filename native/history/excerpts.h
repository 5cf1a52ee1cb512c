/* The flight recorder: the latest events, and those around the moments that matter most. What it
 * lets go of is added to the sums, so each span is either here or there. */
#ifndef MXPROF_EXCERPTS_H
#define MXPROF_EXCERPTS_H

#include "history/sums.h"

#define STALL (1500 * MILLISECOND) /* as in agent/analysis/stalls.py */

/* From the most to the least important. */
enum reason { WHY_QUIET, WHY_ERROR, WHY_STALL, WHY_SLOW, WHY_LAST };
enum { MAX_EXCERPTS = 8 };

/* It is kept for what took `ns` from `at`. The step is that of a slow one. */
struct excerpt {
    enum reason why;
    uint64_t from, until, at, ns;
    struct loop_id loop;
    uint32_t index;
};

struct kept_event {
    struct kept_event *next;
    struct event event;
};

struct event_list {
    struct kept_event *first, *last;
    size_t count;
};

struct excerpts {
    struct sums *sums;
    size_t capacity; /* in events */
    struct event_list recent, older;
    uint64_t began, recent_from;
    uint64_t last_progress, last_error;
    size_t since_progress; /* in events */
    bool is_training;
    size_t count;
    struct excerpt chosen[MAX_EXCERPTS];
};

void excerpts_begin(struct excerpts *excerpts, struct sums *sums, size_t capacity, uint64_t now);
void excerpts_add(struct excerpts *excerpts, const struct event *event);
/* `usual` is how long such a step takes. */
void excerpts_offer_step(struct excerpts *excerpts, const struct step_time *time, uint64_t usual);
/* Call it often while capture is on, so that it notices a stall. */
void excerpts_advance(struct excerpts *excerpts, uint64_t now);
/* Afterwards it has only the events of its excerpts, and at most `capacity`. */
void excerpts_limit(struct excerpts *excerpts, size_t capacity);
/* The start of the time that is whole around an event that it has. */
uint64_t excerpts_whole_from(const struct excerpts *excerpts, const struct event *event);
void excerpts_clear(struct excerpts *excerpts);

#endif
