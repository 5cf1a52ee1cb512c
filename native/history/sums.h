/* Sums of the spans and the samples that are not in the file. Where room is short, the least of
 * them lose keys and share a row, so that no count and no time is lost. */
#ifndef MXPROF_SUMS_H
#define MXPROF_SUMS_H

#include "history/event.h"

/* A sum of samples has CAT_NONE, and their state as `detail`. */
struct sum_key {
    struct signature *signature;
    uint32_t name, detail, src, layer, stack, custom, error;
    uint16_t category, flags;
    bool has_spare_message; /* see is_spare() */
};

struct sum {
    struct sum_key key;
    uint64_t count, ns;
    struct sum *next; /* while it is moved */
};

enum { FIRST_ERRORS = 16 };

struct sums {
    struct map rows;
    struct first_error {
        uint32_t name, src, message;
    } first_errors[FIRST_ERRORS];
    bool has_shared_rows;
};

/* Other events than spans and samples have no sum. */
void sums_add(struct sums *sums, const struct event *event);
/* Takes a key from each of the least `count` rows, or more. False where none has one to lose. */
bool sums_coarsen(struct sums *sums, size_t count);
void sums_clear(struct sums *sums);

#endif
