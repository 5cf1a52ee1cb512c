/* Live bytes on each device: the counter, the peak and its owners. */
#ifndef MXPROF_MEMORY_H
#define MXPROF_MEMORY_H

#include "model/usage.h"
#include "output/sink.h"

struct sample {
    uint64_t time, bytes;
};

struct device {
    uint32_t name;
    struct counter counter;
    struct usage usage;    /* by line and layer */
    struct usage by_stack; /* the same bytes, by stack, layer and operator */
    uint64_t peak_time;
    uint64_t window_start; /* 0 where no value awaits writing */
    struct sample highest, last;
    struct {
        uint64_t count, min, max, ns, until;
        double byte_ns;
    } stats;
};

struct memory {
    struct sink *sink;
    struct map devices, blocks;
    bool is_recorded;
};

/* `test` is the usage of the test that owns the block, or NULL. */
void memory_allocate(struct memory *memory, const struct record *record,
                     const struct origin *origin, uint32_t operator_name, struct usage *test);
void memory_free(struct memory *memory, const struct record *record);
void memory_set_recorded(struct memory *memory, bool is_recorded, uint64_t now);

/* Writes the counter values that were being coalesced. */
void memory_flush(struct memory *memory);
void memory_forget_peaks(struct memory *memory, uint64_t now);

/* One row a device. `last` is the average over the time recorded. */
void memory_copy_totals(struct memory *memory, uint64_t now, struct mxp_total *rows, size_t *count);
void memory_reset_totals(struct memory *memory, uint64_t now);

#endif
