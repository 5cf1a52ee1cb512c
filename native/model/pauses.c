#include "model/pauses.h"

/* In a pause nothing begins. The model itself passes over the end of what it never saw begin. */
static bool is_wanted_in_pause(const struct timeline *timeline, const struct track *track,
                               const struct record *record) {
    switch (record->kind) {
    case REC_BEGIN:
    case REC_ASLEEP:
    case REC_SPAN:
    case REC_PUSH:
    case REC_WAIT_BEGIN:
    case REC_DROP:
    case REC_DELETE:
    case REC_TASK_BEGIN:
    case REC_STEP:
    case REC_COUNTER:
    case REC_PROCESS:
    case REC_MARKER:
        return false;
    case REC_SKIP:
        return graph_get(&timeline->graph, record->id);
    case REC_PREPARED:
    case REC_PRIMITIVE:
        return track->depth && track->stack[track->depth - 1].op;
    default:
        return true;
    }
}

/* MXNet's own profiler hands over its operators late. */
static bool ran_while_recording(const struct timeline *timeline, uint64_t start) {
    return (!timeline->paused_at || start < timeline->paused_at) &&
           (!timeline->is_window || start >= timeline->resumed_at);
}

void pauses_apply_if_wanted(void *context, size_t ring_number, const struct record *record,
                            const uint64_t *payload) {
    struct timeline *timeline = context;
    if (record->kind == REC_MODE && timeline->is_window) return; /* it is the program's */
    if (record->kind == REC_FOREIGN && !ran_while_recording(timeline, record->id)) return;
    if (!timeline->paused_at || record->kind == REC_MODE || record->kind == REC_FOREIGN) {
        records_apply(timeline, ring_number, record, payload);
    } else if (is_wanted_in_pause(timeline, &timeline->tracks[ring_number], record)) {
        bool is_still =
            !timeline->has_changed && !timeline->pending && !timeline_has_open_spans(timeline);
        records_apply(timeline, ring_number, record, payload);
        if (is_still) timeline->has_changed = false;
    }
}
