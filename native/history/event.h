/* What a sink gets, as one type, so that it can be kept and written later. */
#ifndef MXPROF_EVENT_H
#define MXPROF_EVENT_H

#include "output/sink.h"

enum event_kind { EVENT_SPAN, EVENT_COUNTER, EVENT_MARKER, EVENT_SAMPLE, EVENT_PAUSE };

struct event {
    uint64_t start, end;
    enum event_kind kind;
    uint32_t count; /* of a span's causes; or a marker's tid */
    union {
        struct {
            const struct span *span;
            const char *track;
            const struct cause *causes; /* NULL where it has no list */
            uint64_t flow;              /* the id of its arrow, or 0 */
        };
        struct {
            struct counter counter;
            int64_t value;
        };
        const struct record *marker;
        struct stack_sample sample;
    };
};

/* `causes` is the room for its list. */
static inline struct event event_of_span(const struct span *span, const char *track,
                                         struct cause causes[static MAX_CAUSES]) {
    return (struct event){.start = span->start,
                          .end = span->end,
                          .count = span->causes ? (uint32_t)causes_list(span->causes, causes) : 0,
                          .span = span,
                          .track = track,
                          .causes = span->causes ? causes : NULL};
}

/* Without what came before `from`. */
static inline struct event event_of_sample(struct stack_sample sample, uint64_t from) {
    sample.start = earlier(later(sample.start, from), sample.end);
    return (struct event){sample.start, sample.end, EVENT_SAMPLE, .sample = sample};
}

#endif
