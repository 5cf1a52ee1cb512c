/* The model of the process: its threads, their open spans, and all that is summed. records.c
 * updates it, through operators.c and waits.c for the engine's records. */
#ifndef MXPROF_TIMELINE_H
#define MXPROF_TIMELINE_H

#include "model/graph.h"
#include "model/lanes.h"
#include "model/memory.h"
#include "model/process.h"
#include "model/step_times.h"
#include "model/totals.h"
#include "record/rings.h"

/* A thread's wait for the engine. */
struct wait {
    uint64_t start, explained_until, end;
    uint64_t last; /* its marker, or for a wait on everything the last operator to finish in it */
    bool is_on_everything;
};

/* A blocking call whose waits cannot be explained until the GPUs have told their times. */
struct late_call {
    struct late_call *next;
    struct span span;
    struct track *track;
    bool has_ended, is_abandoned;
    size_t wait_count;
    struct wait *waits;
};

struct open_span {
    uint64_t id;
    bool is_op;
    struct op *op; /* NULL once it has completed on another thread */
    struct span call;
    struct late_call *late;
};

/* One thread. */
struct track {
    uint32_t tid;
    const char *name;
    struct open_span *stack;
    size_t depth, capacity;
    uint64_t first_call, last_run, last_end;
    uint64_t last_unowned_allocation; /* in neither a call nor a recorded operator */
    bool has_just_pushed_bulk, runs_custom_ops;
    bool is_in_mid_step; /* as far as is known: a window began, and it has called no model since */
    uint64_t asleep;     /* before a span that does not show it, so it is kept for the next */
    struct wait wait;    /* its start is 0 where none is open */
    uint64_t bytes_given_back; /* to a GPU by a pool, in the records just before */
    struct unclaimed_bytes {
        uint32_t src, step;
        uint64_t bytes;
    } unclaimed;                /* the latest allocation outside any span */
    uint64_t slice, last_slice; /* of a CustomOp's Python, between its waits */
    struct thread_times times;
};

/* The open calls of a greenlet that has yielded to another. */
struct suspended {
    struct open_span *stack;
    size_t depth, capacity;
};

struct timeline {
    struct sink *sink;
    uint32_t pid;
    struct memory memory;
    struct graph graph;
    struct process_use process;
    struct map totals, tasks, async_ops, suspended;
    struct map samples;                               /* the latest of each thread */
    struct map launched;                              /* operators by ticket */
    uint64_t last_tickets[MAX_GPUS * STREAMS_OF_GPU]; /* that were answered */
    uint64_t last_on_unit[MAX_GPUS][DEVICE_UNITS];
    struct late_call *late_calls, *last_late_call;
    size_t open_waits; /* late calls count */
    size_t track_count;
    size_t longest_queue;           /* since no wait was open */
    uint64_t now;                   /* records are applied up to this time */
    uint64_t resumed_at, paused_at; /* the second is 0 unless it is paused now */
    uint64_t trimmed_at;
    struct gap {
        uint64_t time;      /* of the last dropped record, or 0 once all before it is settled */
        uint64_t operators; /* that were pushed before it, and are still pending */
        uint64_t moved_at;  /* when one of them was last seen to run */
    } gap;
    uint64_t unclaimed_bytes;
    uint64_t pending;                    /* operators that are queued or running */
    uint64_t skipped, dropped, launches; /* over all recordings */
    bool has_changed;
    bool is_window; /* of `mxprof record`, beside the program's own timeline */
    struct step_times steps;
    struct track tracks[MAX_RINGS];
    struct lanes lanes;
};

static inline bool timeline_is_running(const struct timeline *timeline) {
    return timeline->resumed_at && !timeline->paused_at;
}

/* Whether a call, a task or an operator has begun and not ended. */
bool timeline_has_open_spans(const struct timeline *timeline);

struct open_span *track_push(struct track *track, uint64_t id);
/* Takes the spans above `depth` off the stack, unwritten: their ends never came. */
void track_unwind(struct timeline *timeline, struct track *track, size_t depth);
struct span *track_innermost(struct track *track, uint32_t category_bits);
/* `thread_name` may be NULL. */
void timeline_finish_span(struct timeline *timeline, const char *thread_name,
                          const struct span *span, bool is_execution);

void track_switch_greenlet(struct timeline *timeline, struct track *track,
                           const struct record *record);

/* Visits each span that is still open, as if it ended at `now`. */
typedef void span_visitor(void *context, const struct span *span);
void timeline_visit_open(const struct timeline *timeline, uint64_t now, span_visitor *visit,
                         void *context);

#endif
