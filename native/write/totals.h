/* Running totals by category and name, for the summary at exit and for dumps(). */
#ifndef MXPROF_TOTALS_H
#define MXPROF_TOTALS_H

#include "api.h"
#include "base/map.h"

struct totals {
    struct map rows;
};

void totals_add_span(struct totals *totals, uint32_t category, uint32_t name, uint64_t ns,
                     bool is_async);
void totals_add_sample(struct totals *totals, uint32_t category, uint32_t name, int64_t value);
/* `rows` has room for totals->rows.count. */
void totals_copy(const struct totals *totals, enum totals_scope scope, struct mxp_total *rows,
                 size_t *count);
void totals_reset(struct totals *totals);

#endif
