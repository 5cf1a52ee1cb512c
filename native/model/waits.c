#include "model/waits.h"

#include "base/heap.h"
#include "model/critical_path.h"

/* By which a GPU's time may be late on the host's clock. */
#define CLOCK_ERROR (20 * MICROSECOND)
enum { MIN_HISTORY = 4096 };

/* Operators that were queued took as much memory before they finished, so they are all kept. Only
 * what is pushed during a wait, as by other threads, could grow without bound. */
void waits_limit_history(struct timeline *timeline) {
    struct graph *graph = &timeline->graph;
    size_t queue = graph->ops.count - graph->finished_count;
    if (queue > timeline->longest_queue) timeline->longest_queue = queue;
    size_t kept = timeline->longest_queue + MIN_HISTORY;
    if (graph->finished_count <= 2 * kept) return;
    uint64_t until = graph_end_of_oldest(graph, graph->finished_count - kept);
    for (size_t i = 0; i < timeline->track_count; i++) {
        struct track *track = &timeline->tracks[i];
        if (track->wait.start && track->wait.explained_until < until)
            critical_path_explain_so_far(graph, track);
    }
    graph_forget_before(graph, until + 1);
    graph->forgotten_until = until;
}

struct op *slice_begin(struct timeline *timeline, struct track *track, uint64_t now) {
    const struct span *body = track_innermost(track, 1u << CAT_CUSTOM);
    struct op *slice = body && !track->slice ? graph_add(&timeline->graph, 0) : NULL;
    if (!slice) return NULL;
    slice->span = (struct span){.start = now, .name = body->name, .origin = body->origin};
    slice->span.pushed = slice->work_start = now;
    track->slice = slice->id;
    return slice;
}

void slice_end(struct timeline *timeline, struct track *track, uint64_t now) {
    struct op *slice = graph_get(&timeline->graph, track->slice);
    if (!slice) return;
    track->last_slice = track->slice;
    track->slice = 0;
    span_end_at(&slice->span, now);
    graph_finish(&timeline->graph, slice, timeline->open_waits);
}

void wait_begin(struct timeline *timeline, struct track *track, const struct record *record) {
    slice_end(timeline, track, record->time);
    timeline->open_waits += !track->wait.start;
    track->wait = (struct wait){record->time, record->time, .is_on_everything = record->value};
}

static void forget_unneeded(struct timeline *timeline) {
    if (!timeline->open_waits) timeline->longest_queue = 0;
    uint64_t oldest = UINT64_MAX;
    for (size_t i = 0; timeline->open_waits && i < timeline->track_count; i++)
        if (timeline->tracks[i].wait.start)
            oldest = earlier(oldest, timeline->tracks[i].wait.start);
    for (const struct late_call *call = timeline->late_calls; call; call = call->next)
        oldest = earlier(oldest, call->span.start);
    graph_forget_before(&timeline->graph, oldest);
}

void wait_close(struct timeline *timeline, struct track *track) {
    timeline->open_waits -= track->wait.start != 0;
    track->wait.start = 0;
    if (!timeline->late_calls) forget_unneeded(timeline);
}

/* False where the wait is in no blocking call, or memory ran out. */
static bool put_off(struct timeline *timeline, struct track *track) {
    size_t depth = track->depth;
    while (depth && track->stack[depth - 1].call.category != CAT_BLOCKING) depth--;
    if (!depth) return false;
    struct open_span *open = &track->stack[depth - 1];
    if (!open->late) {
        if (!(open->late = heap_take(sizeof *open->late))) return false;
        open->late->span.start = open->call.start;
        *(timeline->late_calls ? &timeline->last_late_call->next : &timeline->late_calls) =
            open->late;
        timeline->last_late_call = open->late;
        timeline->open_waits++;
    }
    struct late_call *call = open->late;
    struct wait *waits = heap_resize(call->waits, (call->wait_count + 1) * sizeof *waits);
    if (!waits) return false;
    call->waits = waits;
    waits[call->wait_count++] = track->wait;
    return true;
}

void wait_end(struct timeline *timeline, struct track *track, uint64_t now) {
    struct wait *wait = &track->wait;
    if (!wait->start) return;
    uint64_t marker = wait->last;
    wait->end = now;
    if (wait->is_on_everything) wait->last = timeline->graph.last_done;
    if (!timeline->launched.count || !put_off(timeline, track))
        critical_path_explain(&timeline->graph, track_innermost(track, 1u << CAT_BLOCKING), wait);
    struct op *slice = slice_begin(timeline, track, now);
    if (slice) {
        slice->span.pushed = wait->start;
        slice->queued_by = track->last_slice;
        id_list_add(&slice->needs, marker);
    }
    wait_close(timeline, track);
}

/* A GPU's times come late, so the last operator to be finished need not have ended last. */
void waits_note_finished(struct timeline *timeline, const struct op *op) {
    struct graph *graph = &timeline->graph;
    bool is_late = op->span.tid >= FIRST_STREAM_TID;
    if (!is_late || op->span.end >= graph->last_done_at) {
        graph->last_done = op->id;
        graph->last_done_at = op->span.end;
    }
    for (struct late_call *call = timeline->late_calls; is_late && call; call = call->next) {
        for (struct wait *wait = call->waits; wait < call->waits + call->wait_count; wait++) {
            if (!wait->is_on_everything || op->span.end > wait->end + CLOCK_ERROR) continue;
            const struct op *last = graph_get(graph, wait->last);
            if (!last || last->span.end <= op->span.end) wait->last = op->id;
        }
    }
}

bool waits_keep_call(struct track *track, struct open_span *open) {
    struct late_call *call = open->late;
    if (!call) return false;
    call->span = open->call;
    call->track = track;
    call->has_ended = true;
    open->late = NULL;
    open->call.causes = NULL;
    return true;
}

static void write_late_call(struct timeline *timeline, struct late_call *call) {
    for (size_t i = 0; i < call->wait_count; i++)
        critical_path_explain(&timeline->graph, &call->span, &call->waits[i]);
    step_times_explain(call->track, &call->span);
    timeline_finish_span(timeline, call->track->name, &call->span, false);
    span_free_causes(&call->span);
}

void waits_explain_late(struct timeline *timeline, uint64_t time) {
    if (!timeline->late_calls) return;
    for (struct late_call **link = &timeline->late_calls, *call; (call = *link);) {
        if (!call->is_abandoned && !(call->has_ended && call->span.end <= time)) {
            timeline->last_late_call = call;
            link = &call->next;
            continue;
        }
        if (call->has_ended) write_late_call(timeline, call);
        *link = call->next;
        timeline->open_waits--;
        heap_free(call->waits);
        heap_free(call);
    }
    forget_unneeded(timeline);
}
