/* The process's RSS and CPU use. psutil gives a process's first and last sample. In between, the
 * collector reads the same counters: a Python thread would run the program's finalizers, and its
 * open() could take a descriptor that the program has just closed. */
#ifndef MXPROF_PROCESS_H
#define MXPROF_PROCESS_H

#include "file/descriptor.h"
#include "write/stay.h"

struct process_use {
    struct descriptor statm;
    uint64_t sampled_at; /* 0 after a pause */
    uint64_t cpu_ns, rss, percent;
};

void process_open(struct process_use *use);
void process_add_sample(struct process_use *use, struct stay *stay, uint64_t time, uint64_t rss,
                        uint64_t cpu_ns);
/* Takes a sample if one is due. */
void process_sample(struct process_use *use, struct stay *stay, uint64_t now);

#endif
