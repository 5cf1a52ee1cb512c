/* A recording's part of the file's tail: all that is written again and again, within its share. */
#ifndef MXPROF_TAIL_H
#define MXPROF_TAIL_H

#include "history/intervals.h"
#include "output/file/sections.h"
#include "output/json_writer.h"

enum { KEPT_DEATHS = 16 };

struct tail {
    const struct trace_file *file;
    struct json_writer *body;
    uint64_t not_before;   /* an earlier file has what came before this time */
    uint64_t truncated_at; /* 0 while the body takes events. The history begins then */
    uint64_t paused_from;  /* of a pause that went on then and has ended, or 0 */
    bool has_steps, is_body_open;
    struct sums sums;
    struct intervals intervals;
    struct excerpts excerpts;
    /* These came once the body took no more. */
    struct buffer description, out_of_memory;
    uint32_t out_of_memory_stack;
    size_t death_count;
    struct child_death deaths[KEPT_DEATHS];
};

void tail_add_death(struct tail *tail, const struct child_death *death);
void tail_add_out_of_memory(struct tail *tail, const struct out_of_memory *failure);
/* How many events its excerpts have room for, before any was written. */
size_t tail_usual_capacity(const struct tail *tail);

/* Makes the history coarser, and the excerpts shorter, until they fit. */
struct tail_part tail_write(struct tail *tail, const struct timeline *timeline,
                            struct process_state state, struct buffer *text);
void tail_clear(struct tail *tail);

#endif
