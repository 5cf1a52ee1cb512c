/* Writes events as JSON, each after the frames, lines, signatures and names that it needs. */
#ifndef MXPROF_JSON_WRITER_H
#define MXPROF_JSON_WRITER_H

#include "output/json_events.h"
#include "stacks/tree.h"

/* What events need, and which of it has been written. */
struct json_notes {
    struct buffer *text;
    /* The body's, where these go into the tail. Frames and lines may then find no room. */
    const struct json_notes *body;
    size_t room;            /* in the body, for samples' frames, lest they crowd out the spans */
    size_t stack_text_room; /* for stacks as text */
    struct map tids, signatures; /* sets */
    uint8_t frames[MAX_FRAMES / 8], stacks[MAX_FRAMES / 8], texts[MAX_TEXTS / 8];
};

struct json_writer {
    struct json_out out;
    struct json_notes *notes;
};

void json_write(struct json_writer *writer, const struct event *event);
void json_write_sum(struct json_writer *writer, struct sum sum);
void json_write_held(struct json_writer *writer, const struct held_step *step);
/* Writes the frames that the file lacks. False where there is no room for them. */
bool json_describe_stack(void *writer, uint32_t stack);
void json_notes_forget(struct json_notes *notes);

#endif
