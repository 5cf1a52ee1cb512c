/* Where the model sends its events, once each is complete. */
#ifndef MXPROF_SINK_H
#define MXPROF_SINK_H

#include "model/span.h"

/* The first three are text ids. */
struct counter {
    uint32_t category, name, key;
};

struct sink {
    /* `track` is the name of the span's thread or lane. */
    void (*span)(struct sink *, const struct span *, const char *track);
    void (*counter)(struct sink *, const struct counter *, uint64_t time, int64_t value);
    void (*marker)(struct sink *, const struct record *, uint32_t tid);
    void (*pause)(struct sink *, uint64_t from, uint64_t until);
};

#endif
