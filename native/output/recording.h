/* One process's time in one trace file: what goes into it, and when it is written. */
#ifndef MXPROF_RECORDING_H
#define MXPROF_RECORDING_H

#include "output/file/sharing.h"
#include "output/tail.h"

enum recording_state {
    NO_FILE,
    FILE_OPEN,
    FILE_FULL,   /* the body takes no more, so events go into the history */
    FILE_BLOCKED /* the disk is stalled or full: spans are summed, and count as dropped */
};

struct recording {
    struct sink sink;
    struct trace_file *file; /* NULL where there is none */
    enum recording_state state;
    struct buffer body; /* on its way to the file */
    uint64_t began, flows, events, dropped;
    uint64_t events_submitted, submitted_at;
    uint64_t body_limit; /* the length at which to look at the size limit and the backlog again */
    bool warned_of_stall, knows_of_refusal;
    struct tail tail;
    struct json_writer writer;
    struct json_notes notes;
};

/* Ends the one before, whose last part must have been submitted. */
void recording_begin(struct recording *recording, struct trace_file *file,
                     const struct timeline *timeline);
/* Lines of JSON that say who this process is. */
void recording_describe(struct recording *recording, const struct buffer *events);

/* Whether it is time to submit, and then to update. Ask after each record. */
static inline bool recording_has_batch(const struct recording *recording) {
    return recording->body.length >= recording->body_limit;
}
/* Decides whether events still go into the timeline. A stall that is expected gives no warning. */
void recording_update(struct recording *recording, const struct timeline *timeline,
                      bool expects_stall);
/* `has_news` says that the model has changed since the last submission. */
bool recording_is_due(const struct recording *recording, const struct timeline *timeline,
                      bool has_news);
/* Hands the text to the flusher. It fills in what `state` says of the recording itself. */
void recording_submit(struct recording *recording, const struct timeline *timeline,
                      struct process_state state, uint64_t flush, bool closes_file);

bool recording_is_full(const struct recording *recording);
uint64_t recording_dropped(const struct recording *recording);

#endif
