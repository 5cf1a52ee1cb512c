/* Hooks that see each graph node, for its layer and its signature. */
#ifndef MXPROF_NODES_H
#define MXPROF_NODES_H

#include <stddef.h>
#include <stdint.h>

#include "device/timing.h"

/* Return the `enum hook` bits that went in. */
uint32_t nodes_hook_imperative(void);
uint32_t nodes_hook_executors(void);
/* Whether that has succeeded, so that a segment's nodes have spans of their own. */
extern bool nodes_are_timed;

/* The text id of `name`. */
uint32_t nodes_name_for_push(const char *name);
/* Where this thread is invoking the operator `name`, writes its signature and returns the number of
 * words. */
size_t nodes_signature_for_push(const char *name, uint64_t *words);
/* Of the operator that has just given its signature, or NULL. */
const struct mx_ndarray *nodes_first_output(void);

/* A part of the segment that this thread is running. */
struct open_node {
    const struct segment *segment;
    struct timing_scope timing;
    bool has_span, returned;
};

/* A replayed CUDA graph stands for all the nodes in it. */
struct open_node nodes_open_cuda_graph(void);
void nodes_close(struct open_node *open);

#endif
