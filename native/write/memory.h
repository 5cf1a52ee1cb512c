/* Live bytes on each device: the counter, the peak and its owners. */
#ifndef MXPROF_MEMORY_H
#define MXPROF_MEMORY_H

#include "write/ledger.h"
#include "write/stay.h"

struct memory {
    struct stay *stay;
    struct map devices, blocks;
    bool is_recorded;
};

/* `test` is the ledger of the test that owns the block, or NULL. */
void memory_allocate(struct memory *memory, const struct record *record, const struct origin *owner,
                     struct ledger *test);
void memory_free(struct memory *memory, const struct record *record);
void memory_set_recorded(struct memory *memory, bool is_recorded, uint64_t now);

/* Writes the counter values that were being coalesced. */
void memory_settle(struct memory *memory);
void memory_forget_peaks(struct memory *memory, uint64_t now);
void memory_write_peaks(const struct memory *memory, const struct event_sink *sink);

/* One row a device. `last` is the average over the time recorded. */
void memory_copy_totals(struct memory *memory, uint64_t now, struct mxp_total *rows, size_t *count);
void memory_reset_totals(struct memory *memory, uint64_t now);

#endif
