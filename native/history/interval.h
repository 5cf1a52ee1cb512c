/* What happened in a stretch of time, in constant room. See docs/reference/trace-format.md. */
#ifndef MXPROF_INTERVAL_H
#define MXPROF_INTERVAL_H

#include "history/durations.h"
#include "output/sink.h"

enum { NAMED_LOOPS = 4, MAX_COSTS = 16, MAX_LEVELS = 28, MAX_HELD_DEVICES = 8, GROWING_LINES = 4 };

struct loop_sums {
    struct loop_id id;
    uint32_t first, last, tid;
    bool has_threads;
    uint64_t count, entries, ns, busy;
    int64_t parts[TIME_PARTS];
    struct durations times, latencies;
};

/* Of samples, the category is CAT_NONE, `name` is their state, and `src` a frame. */
struct cost {
    uint32_t category, name, src;
    uint64_t key, count, ns;
};

/* A counter's values. */
struct level {
    uint32_t name;
    bool is_memory;
    int64_t low, high;
    double mean;
};

struct held_level {
    uint32_t device;
    uint64_t peak, bytes;
    struct growing_line {
        uint32_t src;
        uint64_t bytes, growth;
    } lines[GROWING_LINES]; /* those that are unused have no growth */
};

struct interval {
    uint64_t from, until, recorded, busy, in_calls, calls;
    size_t loop_count, cost_count;
    struct loop_sums loops[NAMED_LOOPS + 2];
    struct cost costs[MAX_COSTS]; /* largest first */
    /* A counter or a device has the same place in every interval. An unused one has no name. */
    struct level levels[MAX_LEVELS];
    struct held_level held[MAX_HELD_DEVICES];
};

struct loop_sums *interval_loop(struct interval *interval, struct loop_id id);
/* Keeps it if it is among the largest. */
void interval_offer_cost(struct interval *interval, const struct cost *cost);
/* Adds at most MAX_COSTS to those that it has, and keeps the largest. */
void interval_add_costs(struct interval *interval, const struct cost *costs, size_t cost_count);
void interval_join(struct interval *interval, const struct interval *next);
/* How much the steps' time changes from one to the next, as a share of the lower. */
double interval_change(const struct interval *interval, const struct interval *next);

#endif
