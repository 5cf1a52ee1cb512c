/* The process's RSS and CPU use. psutil gives the first sample, while MXNet is imported. After that
 * the collector reads the same counters, since psutil calls functions that a program may replace.
 */
#ifndef MXPROF_PROCESS_H
#define MXPROF_PROCESS_H

#include "base/descriptor.h"
#include "output/sink.h"

struct process_use {
    struct descriptor statm;
    uint64_t sampled_at; /* 0 after a pause, and in a new recording */
    uint64_t cpu_ns, rss, percent;
    uint64_t percent_written_at, active_at; /* the second is the time of the latest record */
};

void process_add_sample(struct process_use *use, struct sink *sink, uint64_t time, uint64_t rss,
                        uint64_t cpu_ns);
void process_sample(struct process_use *use, struct sink *sink, uint64_t now);

#endif
