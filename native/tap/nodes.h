/* Hooks that see each graph node, for its layer and its signature. */
#ifndef MXPROF_NODES_H
#define MXPROF_NODES_H

#include <stddef.h>
#include <stdint.h>

/* Return the `enum hook` bits that went in. */
uint32_t nodes_hook_imperative(void);
uint32_t nodes_hook_executors(void);

/* Where this thread is invoking the operator `name`, writes its signature and returns the number of
 * words. */
size_t nodes_signature_for_push(const char *name, uint64_t *words);
/* Of the operator that has just given its signature, or NULL. */
const struct mx_ndarray *nodes_first_output(void);

#endif
