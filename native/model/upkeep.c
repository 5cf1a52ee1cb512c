#include "model/upkeep.h"

#include "model/operators.h"

/* Longer than most steps, whose memory is needed again in the next. */
#define TRIM_PERIOD (2 * SECOND)
enum { LONG_QUEUE = 4096 };

void upkeep_run(struct timeline *timeline) {
    memory_forget_idle_owners(&timeline->memory);
    timeline->memory.held.has_long_queue = timeline->pending > LONG_QUEUE;
    if (elapsed(timeline->trimmed_at, timeline->now) < TRIM_PERIOD) return;
    timeline->trimmed_at = timeline->now;
    operators_forget_lost(timeline);
    graph_trim(&timeline->graph);
    held_trim(&timeline->memory.held);
    map_trim(&timeline->memory.blocks);
    map_trim(&timeline->launched);
    map_trim(&timeline->async_ops);
    heap_trim();
}
