/* A recording: one process's time in one trace file. This sink holds the JSON on its way there,
 * and sums the spans that do not fit. */
#ifndef MXPROF_JSON_SINK_H
#define MXPROF_JSON_SINK_H

#include "model/timeline.h"
#include "output/file/sharing.h"
#include "output/json_events.h"
#include "stacks/tree.h"

enum sink_state {
    SINK_NO_FILE,
    SINK_OPEN,
    SINK_FULL,   /* past the size limit: spans are summed */
    SINK_BLOCKED /* the disk is stalled or full: spans are summed, and count as dropped */
};

struct json_sink {
    struct sink sink;
    struct buffer body;
    struct json_out out;
    enum sink_state state;
    uint32_t recording;
    bool follows_another; /* an earlier file has what came before `began` */
    bool has_run_out;     /* of a GPU's memory, while the body took no events */
    uint64_t began, flows, events, dropped;
    struct map sums, sample_sums;
    struct map named_tids, written_signatures, summed_stacks; /* sets */
    struct buffer late_events;         /* the metadata that came once the body took no more */
    size_t stack_room, signature_room; /* the bytes that the tail has left for them */
    size_t sampled_frame_room; /* so that the frames of samples do not crowd out the spans */
    size_t stack_text_bytes;
    uint8_t written_frames[MAX_FRAMES / 8], written_stacks[MAX_FRAMES / 8]; /* a bit for each */
    uint8_t described[MAX_TEXTS / 8]; /* a bit for each text whose note is written */
};

/* Ends the recording before, if there was one. `file` is NULL where there is none to write to. */
void json_sink_begin(struct json_sink *json, const struct trace_file *file, uint64_t now);

/* Of a file's size limit, the bytes that are kept for stacks and signatures in the tail. */
size_t json_sink_tail_room(const struct trace_file *file);

/* This process's part of the file's tail: its state, its sums, and the spans still open. */
void json_sink_write_tail(struct json_sink *json, const struct timeline *timeline,
                          const struct process_state *state, struct buffer *tail);

#endif
