/* Greenlets take turns on one thread, so their calls overlap without nesting. Calls that are open
 * when their greenlet yields are set aside, and end on an extra track. */
#include "base/heap.h"
#include "write/timeline.h"

static void suspend(struct timeline *timeline, struct track *track, uint64_t greenlet) {
    /* An operator points to its track. NaiveEngine runs a CustomOp inside one. */
    for (size_t depth = 0; depth < track->depth; depth++)
        if (track->stack[depth].is_op) return;
    if (!track->depth || map_get(&timeline->suspended, greenlet)) return;
    struct suspended *calls = map_obtain(&timeline->suspended, greenlet, sizeof *calls);
    if (!calls) return;
    const struct span *outermost = &track->stack[0].call;
    uint32_t lane = outermost->tid >= FIRST_LANE_TID
                        ? outermost->tid
                        : lane_take(&timeline->lanes, LANE_GREENLETS, outermost->start);
    for (size_t depth = 0; depth < track->depth; depth++) track->stack[depth].call.tid = lane;
    *calls = (struct suspended){track->stack, track->depth, track->capacity};
    track->stack = NULL;
    track->depth = track->capacity = 0;
}

static void resume(struct timeline *timeline, struct track *track, uint64_t greenlet) {
    struct suspended *calls = map_remove(&timeline->suspended, greenlet);
    if (!calls) return;
    track_unwind(timeline, track, 0);
    heap_free(track->stack);
    track->stack = calls->stack;
    track->depth = calls->depth;
    track->capacity = calls->capacity;
    heap_free(calls);
}

void greenlet_switched(struct timeline *timeline, struct track *track,
                       const struct record *record) {
    if (record->id) suspend(timeline, track, record->id);
    if (record->value) resume(timeline, track, record->value);
}
