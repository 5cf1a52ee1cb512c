#include "model/process.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/heap.h"
#include "model/children.h"

#define SAMPLE_PERIOD (90 * MILLISECOND)
#define HEARTBEAT_PERIOD (900 * MILLISECOND) /* so that samples leave no gap of over a second */
enum { IDLE_TIME_TO_HEARTBEAT = 100, MEGABYTE = 1000000 };

static void add_counter(struct sink *sink, const char *name, const char *key, uint64_t time,
                        uint64_t value) {
    struct counter counter = {category_text(CAT_PROCESS, 0), text_fixed(name), text_fixed(key)};
    sink->counter(sink, &counter, time, (int64_t)value);
}

void process_set_gauge(struct process_use *use, struct sink *sink, enum gauge gauge, uint64_t time,
                       uint64_t value) {
    static const char *const names[GAUGES][2] = {
        [GAUGE_THREADS] = {"Threads", "count"},
        [GAUGE_BUSY_THREADS] = {"Busy threads", "count"},
        [GAUGE_WAITING] = {"Waiting for a core", "percent"},
        [GAUGE_CORES] = {"Cores", "count"},
        [GAUGE_LOAD] = {"Load on its cores", "percent"},
        [GAUGE_THROTTLED] = {"Throttled", "percent"},
        [GAUGE_FILES] = {"RSS of files", "bytes"},
        [GAUGE_POOL] = {"Pool", "bytes"},
        [GAUGE_AGENT] = {"mxprof's memory", "bytes"}};
    if (use->gauges[gauge] != value + 1)
        add_counter(sink, names[gauge][0], names[gauge][1], time, value);
    use->gauges[gauge] = value + 1;
}

void process_change_pool(struct process_use *use, uint64_t address, uint64_t size) {
    use->pool_bytes -= (uintptr_t)map_remove(&use->pool_blocks, address);
    if (size && map_put(&use->pool_blocks, address, (void *)size)) use->pool_bytes += size;
}

/* An unchanged counter is repeated, so that a file that has lost its tail still shows how long the
 * process lived. The repeats thin out, or an idle job would use up the size limit. */
static bool is_heartbeat_due(const struct process_use *use, uint64_t time) {
    uint64_t period = elapsed(use->active_at, time) / IDLE_TIME_TO_HEARTBEAT;
    return elapsed(use->percent_written_at, time) >= later(period, HEARTBEAT_PERIOD);
}

void process_add_sample(struct process_use *use, struct sink *sink, uint64_t time, uint64_t rss,
                        uint64_t cpu_ns) {
    bool is_first = !use->sampled_at;
    if (rss && (is_first || rss != use->rss)) add_counter(sink, "RSS", "bytes", time, rss);
    use->rss = rss;
    if (is_first) {
        use->percent = UINT64_MAX;
        memset(use->gauges, 0, sizeof use->gauges);
    } else if (time < use->sampled_at + SAMPLE_PERIOD) {
        return; /* too short for a rate: psutil's CPU time moves in ticks */
    } else {
        uint64_t percent =
            100 * (later(cpu_ns, use->cpu_ns) - use->cpu_ns) / (time - use->sampled_at);
        /* A counter holds from its time on, so the rate goes at the start of its interval. */
        if (percent != use->percent || is_heartbeat_due(use, time)) {
            add_counter(sink, "CPU", "percent", use->sampled_at, percent);
            use->percent_written_at = time;
        }
        use->percent = percent;
    }
    use->sampled_at = time;
    use->cpu_ns = cpu_ns;
}

void process_sample(struct process_use *use, struct sink *sink, uint64_t now) {
    char text[128] = "", *next = text;
    /* The program may have closed the descriptor. */
    if (!descriptor_is_same_file(&use->statm) ||
        pread(use->statm.number, text, sizeof text - 1, 0) < 0)
        *text = '\0';
    uint64_t bytes[3]; /* mapped, resident, and resident of files and shared memory */
    for (size_t i = 0; i < 3; i++)
        bytes[i] = strtoull(next, &next, 10) * (uint64_t)sysconf(_SC_PAGESIZE);
    process_add_sample(use, sink, now, bytes[1], clock_read(CLOCK_PROCESS_CPUTIME_ID));
    /* In whole megabytes, or writing a counter could change it. */
    process_set_gauge(use, sink, GAUGE_AGENT, now, heap_size() / MEGABYTE * MEGABYTE);
    if (bytes[2]) process_set_gauge(use, sink, GAUGE_FILES, now, bytes[2] / MEGABYTE * MEGABYTE);
    if (use->pool_blocks.capacity) process_set_gauge(use, sink, GAUGE_POOL, now, use->pool_bytes);
    children_report(sink, use->window_start);
}
