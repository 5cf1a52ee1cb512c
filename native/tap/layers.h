/* Which layer a graph node belongs to. Node names are hashed and never interned: eager ones do
 * not repeat. Lock-free and of fixed size; what no longer fits has no layer. */
#ifndef MXPROF_LAYERS_H
#define MXPROF_LAYERS_H

#include <stdint.h>

/* 0 where the node is unknown. `graph` is as for mxp_name_node(); `flags` are the dispatch's. */
uint32_t layers_find(uint32_t graph, const char *node, uint32_t flags);

/* Autograd names the nodes that it records node_0, node_1, ... */
void layers_note_recorded(uint64_t node_number, uint32_t layer);

/* A CachedOp's backward pass finds its block by the state that its forward pass recorded. */
void layers_note_state(const void *state, uint32_t graph);
uint32_t layers_find_state(const void *state);

#endif
