#include "model/process.h"

#include <stdlib.h>
#include <unistd.h>

#define SAMPLE_PERIOD (90 * MILLISECOND)
#define HEARTBEAT_PERIOD (900 * MILLISECOND) /* so that samples leave no gap of over a second */
enum { IDLE_TIME_TO_HEARTBEAT = 100 };

static void add_counter(struct sink *sink, const char *name, const char *key, uint64_t time,
                        uint64_t value) {
    struct counter counter = {category_text(CAT_PROCESS, 0), text_fixed(name), text_fixed(key)};
    sink->counter(sink, &counter, time, (int64_t)value);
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

/* 0 once the program has closed the descriptor. */
static uint64_t read_rss(const struct descriptor *statm) {
    char text[128] = "";
    if (!descriptor_is_same_file(statm) || pread(statm->number, text, sizeof text - 1, 0) <= 0)
        return 0;
    const char *second = strchr(text, ' ');
    return second ? strtoull(second, NULL, 10) * (uint64_t)sysconf(_SC_PAGESIZE) : 0;
}

void process_sample(struct process_use *use, struct sink *sink, uint64_t now) {
    process_add_sample(use, sink, now, read_rss(&use->statm), clock_read(CLOCK_PROCESS_CPUTIME_ID));
}
