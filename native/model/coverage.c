#include "model/coverage.h"

#include <string.h>

static void join_pairs(struct coverage *coverage) {
    struct covered_piece *pieces = coverage->pieces;
    coverage->count /= 2;
    for (size_t i = 0; i < coverage->count; i++)
        pieces[i] = (struct covered_piece){pieces[2 * i].start, pieces[2 * i + 1].end,
                                           pieces[2 * i].ns + pieces[2 * i + 1].ns};
}

void coverage_add(struct coverage *coverage, uint64_t start, uint64_t end) {
    if (end <= start) return;
    if (coverage->count == COVERAGE_PIECES) join_pairs(coverage);
    struct covered_piece *pieces = coverage->pieces, joined = {start, end, end - start};
    size_t last = coverage->count;
    while (last && pieces[last - 1].start >= end) last--;
    size_t first = last;
    for (; first && pieces[first - 1].end > start; first--) {
        const struct covered_piece *old = &pieces[first - 1];
        uint64_t outside = elapsed(old->start, start) + elapsed(end, old->end);
        joined.ns +=
            (uint64_t)((double)old->ns / (double)(old->end - old->start) * (double)outside);
        joined.start = earlier(joined.start, old->start);
        joined.end = later(joined.end, old->end);
        coverage->total -= old->ns;
    }
    if (last < coverage->count)
        memmove(&pieces[first + 1], &pieces[last], (coverage->count - last) * sizeof *pieces);
    pieces[first] = joined;
    coverage->count = first + 1 + coverage->count - last;
    coverage->total += joined.ns;
}
