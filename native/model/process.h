/* The process's counters. psutil gives the first sample of RSS and CPU use, while MXNet is
 * imported. After that the collector reads the same counters, since psutil calls functions that a
 * program may replace.
 */
#ifndef MXPROF_PROCESS_H
#define MXPROF_PROCESS_H

#include "base/descriptor.h"
#include "output/sink.h"

struct process_use {
    struct descriptor statm;
    uint64_t sampled_at;   /* 0 after a pause, and in a new recording */
    uint64_t window_start; /* 0 in the program's own timeline */
    uint64_t cpu_ns, rss, percent;
    uint64_t percent_written_at, active_at; /* the second is the time of the latest record */
    uint64_t gauges[GAUGES]; /* one more than each value that was written last, or 0 */
    struct map pool_blocks;  /* sizes by address */
    uint64_t pool_bytes;
};

void process_set_gauge(struct process_use *use, struct sink *sink, enum gauge gauge, uint64_t time,
                       uint64_t value);
void process_change_pool(struct process_use *use, uint64_t address, uint64_t size);
void process_add_sample(struct process_use *use, struct sink *sink, uint64_t time, uint64_t rss,
                        uint64_t cpu_ns);
void process_sample(struct process_use *use, struct sink *sink, uint64_t now);

#endif
