/* The engine's dependency graph, rebuilt from the variables that each push reads and writes.
 *
 * It holds the operators that are queued or running. A finished one stays only while a wait that
 * it may explain is open. Edges are ids, and an id that is gone is an operator long finished. */
#ifndef MXPROF_GRAPH_H
#define MXPROF_GRAPH_H

#include "model/span.h"

struct id_list {
    uint64_t *ids;
    uint32_t count, capacity;
};

struct track;

/* Tuning or compiling that came before an operator's kernels. */
struct preparation {
    uint64_t start, end, ns;
    uint32_t name;
};

struct op {
    uint64_t id;
    struct span span;
    uint64_t work_start;      /* after a segment's last node, for the segment; else span.start */
    uint64_t released;        /* when it let go of its worker */
    struct id_list needs;     /* of a bulk: the operators that it ran on a GPU, or in a wait */
    uint64_t bulk;            /* that it ran in */
    uint64_t after_on_worker; /* what its worker ran before it, or its unit of a GPU */
    uint64_t completed_by;    /* the operator that completed this asynchronous one */
    uint64_t queued_by;       /* the slice of a CustomOp's Python that pushed it */
    uint64_t mark;
    uint64_t container; /* its segment or bulk, which is not over until it is */
    struct preparation *preparation;
    struct track *track; /* where it is on the stack */
    struct op *next_finished;
    uint32_t nodes_on_device; /* of a container: those that the GPU has yet to run */
    bool is_done, has_nodes, is_of_kvstore;
    bool is_launched; /* its worker is done with it, and the GPU is not */
};

struct graph {
    struct map ops, variables;
    struct map scratch; /* the set of variables that guard scratch space */
    struct signatures signatures;
    size_t finished_count, freed_variables;
    struct op *first_finished, *last_finished;
    uint64_t last_made_id, last_mark;
    uint64_t forgotten_until;         /* though a wait was open then */
    uint64_t last_done, last_done_at; /* the last real operator to finish */
};

void id_list_add(struct id_list *list, uint64_t id);

/* An id of 0 asks for a made-up one. NULL where memory ran out. */
struct op *graph_add(struct graph *graph, uint64_t id);
void op_set_signature(struct graph *graph, struct op *op, const uint64_t *words, size_t count);
void graph_link(struct graph *graph, struct op *op, const uint64_t *reads, size_t read_count,
                const uint64_t *writes, size_t write_count);

/* Returns when the program last queued an operator on it, or let go of its array, or else 0. */
uint64_t graph_free_variable(struct graph *graph, uint64_t address);
void graph_note_use(struct graph *graph, uint64_t address, uint64_t time);
/* Or else `now`. */
uint64_t graph_first_pending_push(const struct graph *graph, uint64_t now);

/* On an id in `needs`: the two operators only share scratch space. */
#define SHARES_SCRATCH (UINT64_C(1) << 63)

static inline struct op *graph_get(const struct graph *graph, uint64_t id) {
    return map_get(&graph->ops, id & ~SHARES_SCRATCH);
}

static inline bool op_is_real(const struct op *op) {
    return !(op->span.flags & (FLAG_MARKER | FLAG_BULK));
}

/* Fills `shown` with the span as it appears in the trace. False for bookkeeping. */
bool op_is_shown(const struct op *op, struct span *shown);

/* Gives back what a long queue, or many arrays, have left behind. */
void graph_trim(struct graph *graph);

void graph_finish(struct graph *graph, struct op *op, bool keep);
void graph_forget_before(struct graph *graph, uint64_t time);
/* When the first `count` of the finished operators had all ended. */
uint64_t graph_end_of_oldest(const struct graph *graph, size_t count);
void graph_clear(struct graph *graph);

#endif
