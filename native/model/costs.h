/* What each pytest test queued, waited for and allocated, by source line. */
#ifndef MXPROF_COSTS_H
#define MXPROF_COSTS_H

#include "model/span.h"
#include "model/usage.h"

struct costs {
    uint64_t pending_operators;
    struct map lines;
    struct usage memory;
};

/* `tests` maps each test to its costs. NULL outside a test. */
struct costs *costs_of(struct map *tests, uint32_t test);
void costs_add_span(struct map *tests, const struct span *span, bool is_execution);
void costs_free(void *costs_or_null);
size_t costs_copy(struct costs *costs, struct mxp_line_cost *rows, size_t capacity);

#endif
