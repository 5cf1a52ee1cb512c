/* Python starts the writer, and asks about the timeline. */
#include "output/collector.h"
#include "output/endings.h"

bool mxp_start(const struct mxp_run *run) {
    return collector_is_running() || (endings_watch() && collector_start(run));
}

size_t mxp_totals(enum totals_scope scope, bool reset, struct mxp_total *rows, size_t capacity) {
    struct timeline *timeline = collector_lock();
    if (!timeline) return 0;
    size_t count = timeline->totals.count + timeline->memory.devices.count;
    if (count <= capacity) {
        count = 0;
        totals_copy(&timeline->totals, scope, rows, &count);
        if (scope == TOTALS_SINCE_RESET)
            memory_copy_totals(&timeline->memory, timeline->now, rows, &count);
        if (reset) totals_reset(&timeline->totals);
        if (reset) memory_reset_totals(&timeline->memory, timeline->now);
    }
    collector_unlock();
    return count;
}

size_t mxp_test_costs(uint32_t test, struct mxp_line_cost *rows, size_t capacity) {
    struct timeline *timeline = collector_lock();
    if (!timeline) return 0;
    struct costs *costs = map_get(&timeline->memory.tests, test);
    size_t count = costs ? costs_copy(costs, rows, capacity) : 0;
    collector_unlock();
    return count;
}

void mxp_mark_idle(uint64_t start) {
    struct timeline *timeline = collector_lock();
    if (!timeline) return;
    start = later(start, timeline->resumed_at);
    for (size_t i = 0; i < timeline->track_count; i++)
        start = timeline->tracks[i].depth ? UINT64_MAX : later(start, timeline->tracks[i].last_end);
    if (timeline_is_running(timeline) && !timeline->pending && start < timeline->now) {
        timeline->sink->pause(timeline->sink, start, timeline->now);
        timeline->resumed_at = timeline->now;
    }
    collector_unlock();
}

uint64_t mxp_test_pending(uint32_t test) {
    struct timeline *timeline = collector_lock();
    if (!timeline) return 0;
    const struct costs *costs = map_get(&timeline->memory.tests, test);
    uint64_t pending = costs ? costs->pending_operators : 0;
    collector_unlock();
    return pending;
}

void mxp_forget_test(uint32_t test) {
    struct timeline *timeline = collector_lock();
    if (!timeline) return;
    costs_free(map_remove(&timeline->memory.tests, test));
    collector_unlock();
}
