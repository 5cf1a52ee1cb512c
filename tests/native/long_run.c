/* Drives the model alone, by a clock of its own, through what a long run may bring. */
#include <assert.h>
#include <stdio.h>

#include "model/records.h"
#include "model/upkeep.h"

enum { PYTHON, WORKER, BURST = 30000, SMALL = 2 << 20 };

static struct timeline timeline = {.now = SECOND};
static uint64_t last_id, spans;

static void count_span(struct sink *sink, const struct span *span, const char *track) {
    (void)sink, (void)track;
    spans += span->category == CAT_OPERATOR;
}

static void skip_counter(struct sink *sink, const struct counter *counter, uint64_t time,
                         int64_t value) {
    (void)sink, (void)counter, (void)time, (void)value;
}

static void emit(size_t thread, struct record record) {
    uint64_t variables[] = {1, 1 + record.id}; /* each reads one array, and writes its own */
    record.time = ++timeline.now;
    records_apply(&timeline, thread, &record, variables);
}

static uint64_t push(void) {
    emit(PYTHON, (struct record){.kind = REC_PUSH,
                                 .id = ++last_id,
                                 .words = 2,
                                 .count = 1,
                                 .value = 1,
                                 .name = text_fixed("exp"),
                                 .origin.layer = (uint32_t)last_id});
    return last_id;
}

static void allocate(uint64_t address) {
    emit(WORKER, (struct record){.kind = REC_ALLOC, .id = address, .value = 16});
}

static void release(uint64_t address) {
    emit(WORKER, (struct record){.kind = REC_FREE, .id = address, .value = 1 + address});
}

static void run(uint64_t id) {
    emit(WORKER, (struct record){.kind = REC_RUN, .id = id});
    allocate(id);
    emit(WORKER, (struct record){.kind = REC_DONE, .id = id});
    release(id);
}

static void rest(uint64_t seconds) {
    for (; seconds; seconds--, timeline.now += SECOND) {
        held_settle(&timeline.memory.held, timeline.sink, timeline.now);
        upkeep_run(&timeline);
    }
}

/* AddressSanitizer has the heap use malloc, and so its size is 0 there. */
static void check_burst(void) {
    for (size_t i = 0; i < BURST; i++) push();
    assert(!heap_size() || heap_size() > 4 * SMALL);
    for (uint64_t id = 1; id <= BURST; id++) run(id);
    rest(7);
    assert(spans == BURST && heap_size() < SMALL);
    assert(timeline.graph.variables.count == 1);
    assert(memory_device(&timeline.memory, 0)->usage.owners.count == 1); /* the one at the peak */
}

static void check_gap(void) {
    uint64_t ends_in_gap = push(), runs_in_gap = push(), runs_later = push();
    allocate(1); /* and it is freed in the gap */
    emit(WORKER, (struct record){.kind = REC_RUN, .id = ends_in_gap});
    emit(WORKER, (struct record){.kind = REC_GAP});
    assert(!timeline.tracks[WORKER].depth);
    rest(5);
    run(runs_later);
    assert(spans == BURST + 1 && graph_get(&timeline.graph, runs_in_gap));
    rest(20);
    assert(!timeline.pending && !timeline.graph.ops.count);
    allocate(1);
    release(1);
    assert(!memory_device(&timeline.memory, 0)->usage.live);
}

int main(void) {
    static struct sink sink = {.span = count_span, .counter = skip_counter};
    timeline.sink = timeline.memory.sink = &sink;
    emit(PYTHON, (struct record){.kind = REC_THREAD, .id = 1});
    emit(WORKER, (struct record){.kind = REC_THREAD, .id = 2});
    emit(PYTHON, (struct record){.kind = REC_MODE, .value = MODE_MEMORY | MODE_RUNNING});
    check_burst();
    check_gap();
    printf("%d operators given up\n", (int)timeline.dropped);
    return 0;
}
