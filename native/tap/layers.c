#include "tap/layers.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/hash.h"
#include "base/texts.h"

/* An entry is one word, so that it is read and written whole: a tag, an epoch and a text id. */
typedef _Atomic uint64_t entry;
enum { NODE_SLOTS = 1 << 17, STATE_SLOTS = 1 << 14, RECORDED_SLOTS = 1 << 17, PROBES = 8 };
/* An epoch lasts for this many new nodes. Of the names that could make way, the oldest does. */
enum { EPOCH_BITS = 8, NODES_OF_EPOCH = NODE_SLOTS / 16 };

static entry nodes[NODE_SLOTS], states[STATE_SLOTS], recorded[RECORDED_SLOTS];
static _Atomic uint64_t new_nodes;

uint32_t mxp_node_epoch(void) {
    return (uint32_t)(atomic_load_explicit(&new_nodes, memory_order_relaxed) / NODES_OF_EPOCH);
}

static uint64_t tag_of(uint64_t word) {
    return word >> (EPOCH_BITS + TEXT_ID_BITS);
}

static uint8_t age_of(uint64_t word) {
    return (uint8_t)(mxp_node_epoch() - (word >> TEXT_ID_BITS));
}

static uint32_t layer_of(uint64_t word) {
    return word & (MAX_TEXTS - 1);
}

/* The slot that has this hash, or else an empty one, or else one to overwrite. */
static entry *slot_for(entry *table, size_t size, uint64_t hash) {
    for (size_t i = 0; i < PROBES; i++) {
        entry *slot = &table[(hash + i) % size];
        uint64_t word = atomic_load_explicit(slot, memory_order_relaxed);
        if (!word || tag_of(word) == tag_of(hash)) return slot;
    }
    entry *oldest = &table[(hash + tag_of(hash) % PROBES) % size];
    for (size_t i = 0; i < PROBES; i++)
        if (age_of(table[(hash + i) % size]) > age_of(*oldest)) oldest = &table[(hash + i) % size];
    return oldest;
}

static void store(entry *slot, uint64_t tag, uint32_t layer) {
    uint64_t word = (tag << EPOCH_BITS | (uint8_t)mxp_node_epoch()) << TEXT_ID_BITS | layer;
    atomic_store_explicit(slot, word, memory_order_relaxed);
}

static uint32_t load(entry *slot, uint64_t tag) {
    uint64_t word = atomic_load_explicit(slot, memory_order_relaxed);
    return tag_of(word) == tag ? layer_of(word) : 0;
}

void mxp_name_node(uint32_t graph, const char *node, uint32_t layer) {
    uint64_t hash = hash_bytes(graph, node, strlen(node));
    entry *slot = slot_for(nodes, NODE_SLOTS, hash);
    new_nodes += tag_of(*slot) != tag_of(hash);
    store(slot, tag_of(hash), layer);
}

void layers_note_state(const void *state, uint32_t graph) {
    uint64_t hash = hash_word((uintptr_t)state);
    store(slot_for(states, STATE_SLOTS, hash), tag_of(hash), graph);
}

uint32_t layers_find_state(const void *state) {
    uint64_t hash = hash_word((uintptr_t)state);
    return load(slot_for(states, STATE_SLOTS, hash), tag_of(hash));
}

void layers_note_recorded(uint64_t node_number, uint32_t layer) {
    store(&recorded[node_number % RECORDED_SLOTS], node_number / RECORDED_SLOTS, layer);
}

static uint32_t find_recorded(const char *node) {
    if (strncmp(node, "node_", 5) != 0) return 0;
    uint64_t number = strtoull(node + 5, NULL, 10);
    return load(&recorded[number % RECORDED_SLOTS], number / RECORDED_SLOTS);
}

static uint32_t find_named(uint32_t graph, const char *node, size_t length) {
    uint64_t hash = hash_bytes(graph, node, length);
    return load(slot_for(nodes, NODE_SLOTS, hash), tag_of(hash));
}

/* A gradient's node is named after its forward node, plus "_backward" or the like. */
static uint32_t find_in_graph(uint32_t graph, const char *node, bool backward) {
    for (const char *end = node + strlen(node); end;
         end = memrchr(node, '_', (size_t)(end - node))) {
        uint32_t layer = find_named(graph, node, (size_t)(end - node));
        if (layer || !backward) return layer;
    }
    return 0;
}

static uint32_t find_in_bound_symbol(uint32_t graph, const char *node, bool backward) {
    const char *end = backward ? strstr(node, "_backward") : NULL;
    size_t length = end ? (size_t)(end - node) : strlen(node);
    uint32_t layer = graph ? find_named(graph, node, length) : 0;
    if (layer) return layer;
    uint32_t suffix = graph ? find_named(graph, "", 0) : 0;
    if (!suffix) return mxp_layer(node, length);
    char name[1024];
    int kept = length < 1000 ? (int)length : 1000;
    snprintf(name, sizeof name, "%.*s%s", kept, node, mxp_text(suffix));
    return mxp_layer(name, strlen(name));
}

uint32_t layers_find(uint32_t graph, const char *node, uint32_t flags) {
    bool backward = flags & FLAG_BACKWARD;
    if (graph && !(graph & BOUND_GRAPH)) return find_in_graph(graph, node, backward);
    if (backward && (!(flags & FLAG_SYMBOLIC) || strncmp(node, "node_", 5) == 0))
        return find_recorded(node);
    return flags & FLAG_SYMBOLIC ? find_in_bound_symbol(graph, node, backward) : 0;
}
