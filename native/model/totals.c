#include "model/totals.h"

#include "base/room.h"

enum { SCOPES = TOTALS_SINCE_RESET + 1 };

enum { ROW_SIZE = SCOPES * sizeof(struct mxp_total), ROOM_OF_ROW = ROW_SIZE + MAP_ROOM_OF_VALUE };

/* Without room it loses its name, and then a user's domain too. */
static struct mxp_total *row_for(struct map *totals, enum text_kind kind,
                                 struct mxp_total *sample) {
    for (;;) {
        uint64_t key =
            ((uint64_t)sample->category << 32 | sample->name) << 2 | sample->is_counter << 1 | 1;
        struct mxp_total *row = map_get(totals, key);
        if (row) return row;
        bool is_rest = sample->name == LOST_TEXT;
        if ((is_rest && (kind != TEXT_MARK || sample->category == LOST_TEXT)) ||
            room_take(is_rest ? TEXT_DOMAIN : kind, ROOM_OF_ROW))
            return map_obtain(totals, key, ROW_SIZE);
        *(is_rest ? &sample->category : &sample->name) = is_rest ? LOST_TEXT : room_lose_name();
    }
}

static void add(struct map *totals, enum text_kind kind, struct mxp_total *sample) {
    struct mxp_total *row = row_for(totals, kind, sample);
    for (size_t scope = 0; row && scope < SCOPES; scope++) {
        struct mxp_total *total = &row[scope];
        if (!total->count) *total = *sample;
        total->count++;
        total->sum = (int64_t)((uint64_t)total->sum + (uint64_t)sample->last);
        total->last = sample->last;
        if (sample->last < total->min) total->min = sample->last;
        if (sample->last > total->max) total->max = sample->last;
    }
}

void totals_add_span(struct map *totals, enum text_kind kind, uint32_t category, uint32_t name,
                     uint64_t ns) {
    int64_t value = (int64_t)ns;
    add(totals, kind, &(struct mxp_total){category, name, false, 0, 0, value, value, value});
}

void totals_add_sample(struct map *totals, uint32_t category, uint32_t name, int64_t value) {
    add(totals, TEXT_MARK, &(struct mxp_total){category, name, true, 0, 0, value, value, value});
}

void totals_copy(const struct map *totals, enum totals_scope scope, struct mxp_total *rows,
                 size_t *count) {
    const struct mxp_total *row;
    for (size_t position = 0; (row = map_next(totals, &position));)
        if (row[scope].count) rows[(*count)++] = row[scope];
}

void totals_reset(struct map *totals) {
    struct mxp_total *row;
    for (size_t position = 0; (row = map_next(totals, &position));)
        row[TOTALS_SINCE_RESET].count = 0;
}
