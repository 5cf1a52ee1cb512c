/* How long each step and each request took, and what its thread did meanwhile.
 *
 * The reader works this out from the timeline, with the whole run in view. This is the same in
 * short, for a file that has no room for the timeline. */
#ifndef MXPROF_STEP_TIMES_H
#define MXPROF_STEP_TIMES_H

#include "model/coverage.h"
#include "output/sink.h"

/* Of one thread. */
struct thread_times {
    struct step_time request; /* its latest inference, whose end is not known yet; or a tid of 0 */
    struct loop_id loop;      /* of its latest step */
    int64_t parts[TIME_PARTS];
    uint64_t last_end, request_start, model_start;
    uint64_t gap_start, gap_end; /* the likeliest between two requests, since its latest step */
    bool has_steps, is_in_gap, has_just_read, has_read, gap_follows_read;
};

enum { STEP_SLOTS = 16384 };

struct step_times {
    struct coverage on_host, on_gpus, in_calls;
    uint64_t call_ns;
    struct step_work {
        uint64_t pending, ns, end;
    } work[STEP_SLOTS];               /* by the step's serial number */
    struct queued_step *first, *last; /* Python has left them, and the engine has not */
    size_t queued;
    uint64_t finish, busy_at_finish; /* of the latest step that is timed */
    uint32_t tid;                    /* of the latest step */
    bool is_threaded;
};

static inline uint64_t step_times_busy(const struct step_times *times) {
    return times->on_gpus.count ? times->on_gpus.total : times->on_host.total;
}

struct timeline;
struct track;

/* `outer` is the innermost open call of the thread, or NULL. */
void step_times_begin_call(struct timeline *timeline, struct track *track, struct span *call,
                           const struct span *outer);
/* One that is discarded, as a loader's last that brings no batch, counts as plain Python. */
void step_times_end_call(struct timeline *timeline, struct track *track, const struct span *call,
                         bool is_discarded);
/* Call it once the causes of a wait are known. */
void step_times_explain(struct track *track, const struct span *wait);
void step_times_add_step(struct timeline *timeline, struct track *track, const struct span *step);
void step_times_end_thread(struct timeline *timeline, struct track *track);

void step_times_add_execution(struct step_times *times, const struct span *span);
void step_times_count_pending(struct timeline *timeline, uint32_t step, int change);

/* Times what has waited long enough for its end, or else all that is left. */
void step_times_settle(struct timeline *timeline, bool is_ending);
void step_times_clear(struct step_times *times);

#endif
