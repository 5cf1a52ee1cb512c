/* Python's questions to the timeline. */
#include "write/collector.h"

size_t mxp_totals(enum totals_scope scope, bool reset, struct mxp_total *rows, size_t capacity) {
    sigset_t signals;
    uint64_t now;
    struct timeline *timeline = collector_borrow(&signals, &now);
    if (!timeline) return 0;
    size_t count = timeline->totals.rows.count + timeline->memory.devices.count;
    if (count <= capacity) {
        count = 0;
        totals_copy(&timeline->totals, scope, rows, &count);
        if (scope == TOTALS_SINCE_RESET) memory_copy_totals(&timeline->memory, now, rows, &count);
        if (reset) totals_reset(&timeline->totals);
        if (reset) memory_reset_totals(&timeline->memory, now);
    }
    collector_return(&signals);
    return count;
}

size_t mxp_test_charges(uint32_t test, struct mxp_charge *rows, size_t capacity) {
    sigset_t signals;
    uint64_t now;
    struct timeline *timeline = collector_borrow(&signals, &now);
    if (!timeline) return 0;
    struct bill *bill = map_get(&timeline->bills, test);
    size_t count = bill ? charges_copy(bill, rows, capacity) : 0;
    collector_return(&signals);
    return count;
}

uint64_t mxp_test_pending(uint32_t test) {
    sigset_t signals;
    uint64_t now;
    struct timeline *timeline = collector_borrow(&signals, &now);
    if (!timeline) return 0;
    const struct bill *bill = map_get(&timeline->bills, test);
    uint64_t pending = bill ? bill->pending_operators : 0;
    collector_return(&signals);
    return pending;
}
