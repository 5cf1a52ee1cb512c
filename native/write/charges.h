/* What each pytest test queued, waited for and allocated, by source line. */
#ifndef MXPROF_CHARGES_H
#define MXPROF_CHARGES_H

#include "write/ledger.h"
#include "write/span.h"

struct bill {
    uint64_t pending_operators;
    struct map lines;
    struct ledger memory;
};

/* `bills` maps tests to their bills. NULL outside a test. */
struct bill *charges_bill(struct map *bills, uint32_t test);
void charges_add_span(struct map *bills, const struct span *span, bool is_execution);
size_t charges_copy(struct bill *bill, struct mxp_charge *rows, size_t capacity);

#endif
