/* Builds all the JSON of docs/reference/trace-format.md, with one event on a line. */
#ifndef MXPROF_JSON_EVENTS_H
#define MXPROF_JSON_EVENTS_H

#include "history/excerpts.h"
#include "history/interval.h"
#include "model/memory.h"

struct json_out {
    struct buffer *text;
    uint32_t pid;
    uint64_t origin;         /* the clock's value at ts 0 */
    uint64_t first_frame_id; /* a pid may come twice, with another tree of frames */
};

struct process_state {
    uint32_t recording;
    enum ending ending;
    int status; /* -1 where unknown */
    uint64_t now, dropped, skipped, pending;
    uint64_t truncated_at; /* 0 while the timeline goes on */
    bool has_shared_rows;
};

/* The cursor is NULL where it is not part of the text. json_cursor_offset() says where it is. */
void json_header(struct buffer *out, const char *cursor, const struct mxp_run *run,
                 uint64_t origin_unix, uint64_t origin);
uint32_t json_cursor_offset(void);
void json_footer(struct buffer *out);

void json_span(const struct json_out *to, const struct event *event);
void json_flow(const struct json_out *to, const struct span *span, uint64_t id);
void json_counter(const struct json_out *to, const struct counter *counter, uint64_t time,
                  int64_t value);
void json_marker(const struct json_out *to, const struct record *record, uint32_t tid);
/* `until` is 0 where the pause goes on. */
void json_pause(const struct json_out *to, uint64_t from, uint64_t until);
void json_out_of_memory(const struct json_out *to, const struct out_of_memory *failure,
                        bool has_stack, size_t max_owners);
void json_held(const struct json_out *to, const struct held_step *step);
void json_child_death(const struct json_out *to, const struct child_death *death);
void json_thread_name(const struct json_out *to, uint32_t tid, const char *name);
void json_note(const struct json_out *to, const struct text_note *note);
void json_signature(const struct json_out *to, const struct signature *signature);
void json_frame(const struct json_out *to, uint32_t id);
/* A stack as text, which a timeline viewer shows. */
void json_stack(const struct json_out *to, uint32_t stack, uint64_t time);
/* One with a start of 0 is a sum. */
void json_sample(const struct json_out *to, const struct stack_sample *sample);
void json_sum(const struct json_out *to, const struct sum *sum);
/* `is_brief` leaves out what the summary can do without. */
void json_interval(const struct json_out *to, const struct interval *interval, bool is_brief);
void json_excerpt(const struct json_out *to, const struct excerpt *excerpt, uint64_t now);

enum { MAX_OWNERS = 50 };
/* `describe` is called with each stack that would be named, and says whether it may be. */
struct owner_limits {
    size_t count;       /* in each list */
    size_t text_length; /* past which no more devices are written */
    bool (*describe)(void *context, uint32_t stack);
    void *context;
};
void json_process(const struct json_out *to, const struct process_state *state,
                  const struct memory *memory, const struct owner_limits *limits);

#endif
