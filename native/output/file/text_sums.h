/* Sums of spans that are JSON already, as another process's are. Their text stays within a limit:
 * a new row that finds no room loses its line, then its name, and then its category, unless it is
 * an operator's. A step keeps its name and category. */
#ifndef MXPROF_TEXT_SUMS_H
#define MXPROF_TEXT_SUMS_H

#include "base/map.h"
#include "output/file/lines.h"

enum { SMALLEST_TEXT_SUMS = 1310 }; /* a lower limit counts as this */

struct text_sums {
    struct map rows;
    size_t length, limit; /* the first is at least that of their text */
    uint64_t recordings, dropped, skipped;
};

/* Adds the spans, the totals and the counts of processes in `text`. `copy`, unless it is NULL, gets
 * the same additions, so that they can be taken back. */
void text_sums_add(struct text_sums *sums, struct slice text, bool keeps_layers,
                   struct text_sums *copy);
void text_sums_subtract(struct text_sums *sums, const struct text_sums *part);
/* As `mxprof_totals` events. */
void text_sums_write(const struct text_sums *sums, uint32_t pid, struct buffer *out);
void text_sums_clear(struct text_sums *sums);

#endif
