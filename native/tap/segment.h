/* A long-lived engine operator: one or more nodes of a Module's or a static CachedOp's graph. */
#ifndef MXPROF_SEGMENT_H
#define MXPROF_SEGMENT_H

#include "tap/mxnet_abi.h"

struct segment_node {
    uint32_t operator_name;
    const char *node_name; /* only 2.0 puts it in the segment's name */
};

struct segment {
    struct mx_vector reads, writes;
    int property;
    bool wait;
    char *name;
    size_t node_count;
    struct segment_node *nodes;
};

/* One block of memory, for free(). NULL where memory ran out. */
struct segment *segment_new(const char *name, const struct mx_vector *reads,
                            const struct mx_vector *writes, int property, bool wait);

#endif
