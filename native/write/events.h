/* Formats the events of docs/trace-format.md, one to a line. */
#ifndef MXPROF_EVENTS_H
#define MXPROF_EVENTS_H

#include "base/buffer.h"
#include "write/span.h"

struct event_sink {
    struct buffer *out;
    uint32_t pid;
    uint64_t origin; /* the clock's value at ts 0 */
};

/* The text id of a category's name. A user's category is the domain. */
uint32_t category_text(enum category category, uint32_t domain);
/* "cpu/0" after `prefix`, as a text id. */
uint32_t device_text(const char *prefix, uint32_t device);

void json_time(const struct event_sink *sink, uint64_t time);

void event_span(const struct event_sink *sink, const struct span *span);
void event_flow(const struct event_sink *sink, const struct span *span, uint64_t id);
void event_counter(const struct event_sink *sink, uint32_t category, uint32_t name, uint32_t key,
                   uint64_t time, int64_t value);
void event_marker(const struct event_sink *sink, const struct record *record, uint32_t tid);
/* Writes up to and including "args": so that the caller adds an object and calls event_close. */
void event_open_metadata(const struct event_sink *sink, const char *name, uint32_t tid);
void event_close(const struct event_sink *sink);
/* A sum of spans that are like `model`, and are not in the timeline. */
void event_totals(const struct event_sink *sink, const struct span *model, uint64_t count,
                  uint64_t total_ns);

#endif
