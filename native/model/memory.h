/* Live bytes on each device: the counter, the peak and its owners. */
#ifndef MXPROF_MEMORY_H
#define MXPROF_MEMORY_H

#include "model/costs.h"
#include "model/held.h"

struct sample {
    uint64_t time, bytes;
};

/* A counter of bytes, of which each millisecond keeps the highest and the last value. */
struct byte_counter {
    struct counter counter;
    uint64_t window_start; /* 0 where no value awaits writing */
    struct sample highest, last;
};

struct device {
    uint32_t name;
    struct byte_counter live, pool;
    struct usage usage;    /* by line and layer */
    struct usage by_stack; /* the same bytes, by stack, layer and operator */
    struct held_device held;
    uint64_t peak_time;
    uint64_t reserved, peak_reserved; /* by the pool of a GPU */
    struct {
        uint64_t count, min, max, ns, until;
        double byte_ns;
    } stats;
};

struct memory {
    struct sink *sink;
    struct map devices, blocks, pool_blocks;
    struct map tests; /* the costs of each */
    struct held held;
    bool is_recorded;
    uint64_t recorded_until, lost_records_at;
    uint64_t failures; /* how often a GPU was out of memory */
};

/* NULL where memory ran out. */
struct device *memory_device(struct memory *memory, uint32_t packed);
/* Call it after its reserved bytes have changed. */
void memory_observe_pool(struct memory *memory, struct device *device, uint64_t now);

/* `asked` is the moment at which the program asked for the change. */
void memory_allocate(struct memory *memory, const struct record *record,
                     const struct origin *origin, uint32_t operator_name, uint64_t asked);
void memory_free(struct memory *memory, const struct record *record, uint64_t asked);
/* Of a step, or of `test`. */
void memory_mark_end(struct memory *memory, uint64_t time, uint32_t test);
void memory_set_recorded(struct memory *memory, bool is_recorded, uint64_t now);

/* Those that hold nothing, and held nothing at the peak. */
void memory_forget_idle_owners(struct memory *memory);

/* Writes the counter values that were being coalesced. */
void memory_flush(struct memory *memory);
void memory_forget_peaks(struct memory *memory, uint64_t now);

/* One row a device. `last` is the average over the time recorded. */
void memory_copy_totals(struct memory *memory, uint64_t now, struct mxp_total *rows, size_t *count);
void memory_reset_totals(struct memory *memory, uint64_t now);

/* For a timeline that begins beside another. */
struct device *memory_same_device(struct memory *memory, const struct memory *other,
                                  const struct device *device);
void memory_copy_blocks(struct memory *memory, const struct memory *other, uint64_t now);
void memory_clear(struct memory *memory);

#endif
