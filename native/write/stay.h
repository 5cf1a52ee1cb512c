/* A process's stay in one trace file: the text on its way there, and what did not fit. */
#ifndef MXPROF_STAY_H
#define MXPROF_STAY_H

#include "base/texts.h"
#include "file/sharing.h"
#include "write/events.h"

enum intake {
    INTAKE_NO_FILE,
    INTAKE_OPEN,
    INTAKE_FULL,   /* past the size limit: spans are summed */
    INTAKE_BLOCKED /* the disk is stalled or full: spans are summed, and count as dropped */
};

struct stay {
    struct buffer body;
    struct event_sink sink;
    enum intake intake;
    uint32_t number;
    uint64_t began, flows, events, dropped, skipped;
    struct map sums, named_tids;
    uint8_t described[MAX_TEXTS / 8]; /* a bit for each src whose mxprof_line is written */
};

/* Ends the stay before, if there was one. `file` is NULL where there is none to write to. */
void stay_begin(struct stay *stay, const struct trace_file *file, uint64_t now);

/* Whether to write one more event. Either way it is counted. */
bool stay_admits(struct stay *stay);
void stay_name_track(struct stay *stay, uint32_t tid, const char *name);
void stay_add_span(struct stay *stay, const struct span *span);
void stay_write_sums(const struct stay *stay, const struct event_sink *tail);

#endif
