/* A week of noisy steps, which take 10 s for two days, then 20 s, and 2 s in the last five minutes.
 * With an argument: an hour of 10 ms steps, with a blip of 50 ms steps every 20 s.
 * Prints each interval's start, end, steps and median, in seconds. */
#include <stdio.h>

#include "history/intervals.h"

#define DAY (86400 * SECOND)

static uint64_t of_week(uint64_t now) {
    return SECOND * (now < 2 * DAY ? 10 : now < 7 * DAY - 300 * SECOND ? 20 : 2);
}

static uint64_t with_blips(uint64_t now) {
    return MILLISECOND * (now % (20 * SECOND) < 500 * MILLISECOND ? 50 : 10);
}

int main(int argc, char **argv) {
    (void)argv;
    static struct timeline timeline;
    static struct intervals intervals;
    intervals_begin(&intervals, &timeline, 0);
    for (uint64_t now = 0, index = 0; now < (argc > 1 ? DAY / 24 : 7 * DAY); index++) {
        uint64_t ns = argc > 1 ? with_blips(now) : of_week(now);
        struct step_time step = {.index = (uint32_t)index, .tid = 1, .end = now += ns};
        step.ns = ns / 100 * (90 + hash_word(index + 1) % 20);
        intervals_add_step(&intervals, &step);
    }
    for (size_t i = 0; i < intervals.count; i++) {
        const struct interval *own = intervals.closed[i];
        printf("%f %f %lu %f\n", (double)own->from / SECOND, (double)own->until / SECOND,
               own->loops[0].count, durations_median(&own->loops[0].times) / SECOND);
    }
    return 0;
}
