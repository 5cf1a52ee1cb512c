/* The writer's picture of the process, built from records in order of time.
 * timeline.c follows Python's calls, operators.c the engine, and tail.c reports what is open. */
#ifndef MXPROF_TIMELINE_H
#define MXPROF_TIMELINE_H

#include "record/rings.h"
#include "write/charges.h"
#include "write/graph.h"
#include "write/lanes.h"
#include "write/memory.h"
#include "write/process.h"
#include "write/totals.h"

struct open_span {
    uint64_t id;
    bool is_op;
    struct op *op; /* NULL once it has completed on another thread */
    struct span call;
};

/* One thread. */
struct track {
    uint32_t tid;
    const char *name;
    struct open_span *stack;
    size_t depth, capacity;
    uint64_t last_run, last_end;
    uint64_t wait_start, wait_marker;
    bool waits_on_everything;
    struct loose_bytes {
        uint32_t src, step;
        uint64_t bytes;
    } loose;                        /* the latest allocation outside any span */
    uint64_t stretch, last_stretch; /* of a CustomOp's Python, between its waits */
};

/* The open calls of a greenlet that has yielded to another. */
struct suspended {
    struct open_span *stack;
    size_t depth, capacity;
};

struct timeline {
    struct stay stay;
    struct totals totals;
    struct memory memory;
    struct graph graph;
    struct process_use process;
    struct map bills, tasks, async_ops, suspended;
    size_t open_waits, track_count;
    uint64_t recording_since, first_call, loose_bytes;
    uint64_t skipped; /* over all stays */
    bool has_changed;
    struct track tracks[MAX_RINGS];
    struct lanes lanes;
};

/* A record_handler. */
void timeline_handle(void *timeline, size_t ring_number, const struct record *record,
                     const uint64_t *payload);

struct open_span *track_push(struct track *track, uint64_t id);
/* Takes the spans above `depth` off the stack, unwritten: their ends never came. */
void track_unwind(struct timeline *timeline, struct track *track, size_t depth);
struct span *track_innermost(struct track *track, uint32_t category_bits);
void timeline_finish_span(struct timeline *timeline, const struct track *track,
                          const struct span *span, bool is_execution);

void greenlet_switched(struct timeline *timeline, struct track *track, const struct record *record);

void operator_pushed(struct timeline *timeline, struct track *track, const struct record *record,
                     const uint64_t *payload);
void operator_runs(struct timeline *timeline, struct track *track, const struct record *record);
void operator_node_begins(struct timeline *timeline, struct track *track,
                          const struct record *record, const uint64_t *payload);
void operator_node_ends(struct timeline *timeline, struct track *track, uint64_t time,
                        uint32_t error);
void operator_returns(struct timeline *timeline, struct track *track, const struct record *record);
void operator_done(struct timeline *timeline, struct track *track, const struct record *record);
void operator_skipped(struct timeline *timeline, const struct record *record);
/* The operators that are still queued when the process ends, and so will never run. */
uint64_t operators_abandoned(const struct timeline *timeline, enum ending ending);
/* Fills `shown` with the span as it appears in the trace. False for bookkeeping. */
bool operator_is_shown(const struct op *op, struct span *shown);

struct process_state {
    enum ending ending;
    int status; /* -1 where unknown */
    uint64_t dropped, now;
};

void timeline_write_tail(const struct timeline *timeline, const struct process_state *state,
                         struct buffer *tail);

#endif
