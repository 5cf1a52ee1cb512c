/* Gives each moment of one unit of a GPU to one piece of work, however many streams waited for it.
 */
#ifndef MXPROF_TURNS_H
#define MXPROF_TURNS_H

#include <stddef.h>
#include <stdint.h>

enum { REMEMBERED_TURNS = 1024 };

/* The latest periods that were claimed, apart and in order, in a ring. */
struct turns {
    struct turn {
        int64_t start, end;
    } claimed[REMEMBERED_TURNS];
    size_t first, count;
};

/* Returns how much of that time was still free. Call it in the order of the ends. */
int64_t turns_claim(struct turns *turns, int64_t start, int64_t end);

#endif
