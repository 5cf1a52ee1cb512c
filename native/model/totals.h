/* Running totals by category and name, for dumps() and for `mxprof doctor`. */
#ifndef MXPROF_TOTALS_H
#define MXPROF_TOTALS_H

#include "api.h"
#include "base/map.h"

/* `totals` maps a category and a name to a row for each scope. New rows take the room of `kind`. */
void totals_add_span(struct map *totals, enum text_kind kind, uint32_t category, uint32_t name,
                     uint64_t ns);
void totals_add_sample(struct map *totals, uint32_t category, uint32_t name, int64_t value);
/* `rows` has room for totals->count. */
void totals_copy(const struct map *totals, enum totals_scope scope, struct mxp_total *rows,
                 size_t *count);
void totals_reset(struct map *totals);

#endif
