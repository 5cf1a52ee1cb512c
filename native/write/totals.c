#include "write/totals.h"

enum { SCOPES = TOTALS_SINCE_RESET + 1 };

struct row {
    struct mxp_total scopes[SCOPES];
};

static void add(struct totals *totals, const struct mxp_total *sample) {
    uint64_t key = ((uint64_t)sample->category << 32 | sample->name) << 2 | sample->is_counter << 1;
    struct row *row = map_obtain(&totals->rows, key | 1, sizeof *row);
    for (size_t scope = 0; row && scope < SCOPES; scope++) {
        struct mxp_total *total = &row->scopes[scope];
        if (!total->count) *total = *sample;
        total->count++;
        total->sum = (int64_t)((uint64_t)total->sum + (uint64_t)sample->last);
        total->last = sample->last;
        if (sample->last < total->min) total->min = sample->last;
        if (sample->last > total->max) total->max = sample->last;
    }
}

void totals_add_span(struct totals *totals, uint32_t category, uint32_t name, uint64_t ns,
                     bool is_async) {
    int64_t value = (int64_t)ns;
    add(totals, &(struct mxp_total){category, name, false, is_async, 0, 0, value, value, value});
}

void totals_add_sample(struct totals *totals, uint32_t category, uint32_t name, int64_t value) {
    add(totals, &(struct mxp_total){category, name, true, false, 0, 0, value, value, value});
}

void totals_copy(const struct totals *totals, enum totals_scope scope, struct mxp_total *rows,
                 size_t *count) {
    const struct row *row;
    for (size_t position = 0; (row = map_next(&totals->rows, &position));)
        if (row->scopes[scope].count) rows[(*count)++] = row->scopes[scope];
}

void totals_reset(struct totals *totals) {
    struct row *row;
    for (size_t position = 0; (row = map_next(&totals->rows, &position));)
        row->scopes[TOTALS_SINCE_RESET].count = 0;
}
