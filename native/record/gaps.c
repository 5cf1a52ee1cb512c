#include "record/gaps.h"

#include <stdatomic.h>
#include <sys/resource.h>

#include "api.h"
#include "base/clock.h"
#include "base/thread_local.h"

#define SHORT_GAP (200 * MICROSECOND)
#define LONG_SLEEP (10 * MILLISECOND) /* a wait for the GIL wakes every 5 ms */
/* Time off the CPU since the last reading passes for the gap's own, so this bounds the error. */
#define MAX_READING_AGE (2 * MILLISECOND)

struct reading {
    uint64_t time, cpu, voluntary_switches;
};

static _Thread_local struct gaps {
    uint64_t start; /* when a call last began or ended */
    struct reading last;
    uint32_t long_sleeps;
} this_thread;

static _Atomic uint64_t resumed_at;

static struct reading take_reading(uint64_t now, uint64_t cpu) {
    struct rusage usage = {0};
    if (!cpu) cpu = clock_thread_cpu();
    getrusage(RUSAGE_THREAD, &usage);
    return (struct reading){now, cpu, (uint64_t)usage.ru_nvcsw};
}

uint64_t gaps_call_begins(uint64_t now) {
    struct gaps *gaps = ADDRESS_OF_LOCAL(this_thread);
    bool is_first = gaps->start <= atomic_load_explicit(&resumed_at, memory_order_relaxed);
    uint64_t gap = elapsed(gaps->start, now);
    gaps->start = now;
    if (gap <= SHORT_GAP && !is_first) return 0;

    struct reading before = gaps->last, after = gaps->last = take_reading(now, 0);
    uint64_t switches = after.voluntary_switches - before.voluntary_switches;
    if (is_first || !switches) return 0;
    uint64_t off_cpu = elapsed(after.cpu - before.cpu, elapsed(before.time, now));
    uint64_t asleep = earlier(off_cpu, gap);
    gaps->long_sleeps += asleep / switches > LONG_SLEEP;
    return asleep;
}

void gaps_call_ends(uint64_t now, uint64_t cpu) {
    struct gaps *gaps = ADDRESS_OF_LOCAL(this_thread);
    if (cpu || now > gaps->start + SHORT_GAP || now > gaps->last.time + MAX_READING_AGE)
        gaps->last = take_reading(now, cpu);
    gaps->start = now;
}

void gaps_resume(uint64_t now) {
    resumed_at = now;
}

void gaps_reset_in_child(void) {
    this_thread = (struct gaps){0};
}

uint32_t mxp_long_sleeps(void) {
    return this_thread.long_sleeps;
}
