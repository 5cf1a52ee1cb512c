/* A long-lived engine operator: one or more nodes of a Module's or a static CachedOp's graph. */
#ifndef MXPROF_SEGMENT_H
#define MXPROF_SEGMENT_H

#include "tap/mxnet_abi.h"

struct segment_node {
    uint32_t operator_name;
    const char *node_name; /* only 2.0 puts it in the segment's name */
    /* Kept from its last run, since MXNet's own copies are seldom in the processor's cache. The
     * engine never runs a segment twice at once. */
    uint32_t graph, flags, layer;
    struct kept_attributes *attributes;
};

struct segment {
    struct mx_vector reads, writes;
    int property;
    bool wait;
    char *name;
    size_t node_count;
    struct segment_node *nodes;
};

/* NULL where memory ran out. */
struct segment *segment_new(const char *name, const struct mx_vector *reads,
                            const struct mx_vector *writes, int property, bool wait);
/* It may be NULL. */
void segment_free(struct segment *segment);

#endif
