/* Reads a node's signature out of MXNet's objects. */
#ifndef MXPROF_TAP_SIGNATURE_H
#define MXPROF_TAP_SIGNATURE_H

#include "record/signature.h"
#include "tap/mxnet_abi.h"

struct node {
    const struct mx_node_attrs *attrs;        /* may be NULL */
    const struct mx_vector *inputs, *outputs; /* of NDArrays, or of pointers to them */
    const struct mx_requests *requests;
    bool has_pointers, takes_sparse;
    /* For a node that runs again: where to keep a copy of its attributes, for free(). */
    struct kept_attributes **kept;
};

/* Returns the number of words. That is 0 where the inputs do not fit: none is better than some. */
size_t signature_write(const struct node *node, uint64_t words[static MAX_SIGNATURE_WORDS]);

#endif
