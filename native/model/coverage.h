/* The time that at least one of many periods covers, in constant room. They come roughly in the
 * order of their ends. Old ones are joined, and a period that reaches into those is prorated. */
#ifndef MXPROF_COVERAGE_H
#define MXPROF_COVERAGE_H

#include "base/clock.h"

enum { COVERAGE_PIECES = 32 };

struct coverage {
    uint64_t total;
    size_t count;
    struct covered_piece {
        uint64_t start, end, ns;
    } pieces[COVERAGE_PIECES];
};

void coverage_add(struct coverage *coverage, uint64_t start, uint64_t end);

#endif
