/* Threads record while another asks for totals, flushes, changes the file and takes windows.
 * Usage: orderly|chaotic|late FILE... In chaos, any record may follow any other, as after drops.
 * Late records also come out of the order of their times, as from a preempted thread. */
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/hash.h"
#include "fake_program.h"
#include "model/records.h"
#include "output/collector.h"
#include "output/file/claim.h"
#include "output/file/flusher.h"
#include "stacks/tree.h"

enum { THREADS = 4, OPERATORS = 5000, CHAOTIC_RECORDS = 36000, LATE_RECORDS = 29000, FEW = 24 };

static _Atomic int working = THREADS;
static _Atomic uint64_t last_id;

/* However slow the writer is, neither a ring nor the backlog fills up, and so nothing is dropped.
 */
static void keep_pace(size_t rounds_done) {
    struct mxp_health health;
    if (rounds_done % (RING_RECORDS / 10)) return;
    mxp_health(&health);
    while (flusher_backlog() > 1000 * 1000) clock_sleep(MILLISECOND);
}

static void *orderly(void *unused) {
    for (size_t i = 0; i < OPERATORS; keep_pace(++i))
        add_one(++last_id, text_fixed("_plus_scalar"), text_fixed("script.py:1"));
    working--;
    return unused;
}

static uint32_t below(uint64_t *seed, uint32_t limit) {
    return (uint32_t)(hash_word(++*seed) >> 20) % limit;
}

static uint32_t any_stack(uint64_t *seed) {
    struct code_line lines[4];
    size_t depth = below(seed, 5);
    for (size_t i = 0; i < depth; i++) {
        char name[] = {(char)below(seed, 256), '"', 0};
        lines[i] = (struct code_line){mxp_function(name, "<made>", 1, 0, 0), below(seed, 3)};
    }
    return tree_add_stack(lines, depth, !below(seed, FEW));
}

static struct record any_record(uint64_t *seed, uint64_t payload[static 5]) {
    static const uint8_t calls[] = {CAT_DISPATCH, CAT_BLOCKING, CAT_CUSTOM, CAT_LAYER, CAT_API};
    static const uint16_t flags[] = {0, 0, 0, FLAG_BULK, FLAG_SEGMENT, FLAG_MARKER};
    char name[] = {(char)below(seed, 256), '"', (char)below(seed, 4)};
    struct record record = {.kind = (uint8_t)(1 + below(seed, REC_FOREIGN)),
                            .category = calls[below(seed, sizeof calls)],
                            .flags = flags[below(seed, sizeof flags / sizeof *flags)],
                            .id = 1 + last_id - below(seed, FEW) % (last_id + 1),
                            .value = below(seed, FEW),
                            .name = mxp_intern(TEXT_MARK, name, sizeof name)};
    record.origin = (struct origin){.src = record.name,
                                    .layer = record.name,
                                    .custom = below(seed, 2) * record.name,
                                    .step = below(seed, 3),
                                    .stack = any_stack(seed)};
    if (record.kind == REC_SAMPLE) {
        record.value = clock_now();
        record.detail = below(seed, THREAD_LOCKED + 1);
    }
    if (record.kind == REC_PUSH || record.kind == REC_TASK_BEGIN) record.id = ++last_id;
    if (record.kind == REC_PRIMITIVE) record.id = record.name;
    if (record.kind == REC_PUSH) record.count = record.value = 1;
    if (record.kind == REC_GAUGE) record.detail = below(seed, GAUGES);
    if (record.kind == REC_GAUGE) record.id = clock_now();
    if (record.kind == REC_SPAN) record.category = below(seed, 2) ? CAT_SETUP : CAT_PROCESS;
    record.device = below(seed, 2) * device_pack(DEVICE_GPU, (int32_t)below(seed, 2));
    if (record.kind == REC_DEVICE_PROGRESS) record.value = clock_now();
    if (record.kind == REC_PREPARED) record.id = clock_now() - below(seed, 1000);
    if (record.kind == REC_DEVICE) {
        uint64_t end = below(seed, 8) ? clock_now() : 0;
        struct device_time time = {end - below(seed, 1000), end, .unit = below(seed, 5)};
        record.id = below(seed, FEW); /* as a ticket is in `value` */
        record.words = 5;
        memcpy(payload, &time, sizeof time);
        return record;
    }
    if (record.kind == REC_OUT_OF_MEMORY) record.words = 1;
    if (record.kind == REC_PUSH) record.words = 5;
    if (record.kind == REC_NODE_BEGIN) record.words = 3;
    uint64_t words[] = {1 + below(seed, FEW), 1 + below(seed, FEW),
                        ONE_VECTOR_OF(below(seed, 1 << 20))};
    memcpy(payload, words + 5 - record.words, record.words * sizeof *words);
    return record;
}

static void *chaotic(void *number) {
    uint64_t seed = (uintptr_t)number << 32, payload[5];
    for (size_t i = 0; i < CHAOTIC_RECORDS; keep_pace(++i)) {
        struct record record = any_record(&seed, payload);
        rings_emit(&record, payload);
    }
    working--;
    return NULL;
}

/* The rings would stamp each record afresh, so these go straight to the timeline. */
static void *late(void *number) {
    uint64_t seed = (uintptr_t)number << 32, payload[5];
    struct timeline *timeline = collector_lock();
    for (size_t i = 0; i < LATE_RECORDS; i++) {
        struct record record = any_record(&seed, payload);
        record.time = timeline->now + i + below(&seed, 1000);
        if (record.kind == REC_THREAD) record.id = 1 + below(&seed, FEW);
        records_apply(timeline, below(&seed, THREADS), &record, payload);
    }
    collector_unlock();
    working--;
    return NULL;
}

/* Under a sanitizer on a busy machine, the writer can take longer than a flush or an exit waits. */
static void flush_however_slowly(void) {
    static uint64_t flushes;
    mxp_flush();
    for (flushes++; flusher_served() < flushes;) clock_sleep(MILLISECOND);
}

static char window_path[4096];
static _Atomic(struct trace_file *) window_file;

static void claim_next_window(bool unused) {
    (void)unused;
    struct trace_file *file;
    if (claim_window(open(window_path, O_RDWR | O_CREAT, 0600), collector_run(), &file)) abort();
    window_file = file;
}

static void open_window(const char *beside) {
    snprintf(window_path, sizeof window_path, "%s.window", beside);
    flusher_call(claim_next_window);
    while (!window_file) clock_sleep(MILLISECOND);
    if (!collector_open_window(atomic_exchange(&window_file, NULL))) abort();
}

int main(int count, char **arguments) {
    pthread_t threads[THREADS];
    static struct mxp_total rows[64];
    if (count < 3 || !start_writer()) return 2;
    write_to(arguments[2]);
    mxp_set_mode(MODE_RUNNING | MODE_IMPERATIVE | MODE_MEMORY);
    void *(*work)(void *) = *arguments[1] == 'o' ? orderly : *arguments[1] == 'c' ? chaotic : late;
    for (uintptr_t i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, work, (void *)i);
    for (int file = 3; working || file < count; file++) {
        bool has_window = file < count + 3;
        if (has_window) open_window(arguments[2]);
        mxp_totals(TOTALS_SINCE_RESET, true, rows, 64);
        flush_however_slowly();
        if (has_window) collector_pause_window();
        if (file < count) write_to(arguments[file]);
        if (has_window) collector_close_window();
    }
    for (size_t i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    flush_however_slowly();
    return 0;
}
