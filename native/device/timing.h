/* Times operators on a GPU, with events on their own streams. It never waits for the device.
 *
 * These are called by the thread that runs the operator. Each ticket is answered later, by a
 * REC_DEVICE from the resolver. */
#ifndef MXPROF_TIMING_H
#define MXPROF_TIMING_H

#include "record/device_time.h"

/* All zeros is one in which nothing is timed. */
struct timing_scope {
    struct stream *stream, *outer;
};

/* An operator begins on the CUstream `handle`. One that has others inside it, as a bulk does, is
 * not timed itself. */
struct timing_scope timing_enter(unsigned gpu, void *handle);
/* The same, on the stream of the operator that is running, if there is one. */
struct timing_scope timing_enter_inner(void);
/* 0 where it is not timed. Tell the writer of it before leaving. */
uint64_t timing_ticket(const struct timing_scope *scope);
/* Without `is_complete`, its ticket is not answered. Leaving twice does nothing. */
void timing_leave(struct timing_scope *scope, bool is_complete);

/* Whether this thread's launches are going into a CUDA graph, and not to the device. */
bool timing_is_capturing(void);

/* Call it just after each launch. An operator that never does is timed from end to end. `since` is
 * 0, or the start of a call during which the device already works, as in a copy that blocks. */
void timing_launched(uint64_t since, enum device_unit unit, uint64_t bytes);
/* Set it where an operator may launch more than it tells of. */
extern bool timing_may_miss_launches;
/* Call it just before a wait for that stream. */
void timing_synchronize(const void *handle);

/* What comes between these is no part of the operator. `used_device` keeps it from being taken for
 * another stream's work. */
struct timing_pause {
    struct stream *stream;
    uint64_t start;
};
struct timing_pause timing_pause(void);
void timing_resume(struct timing_pause pause, bool used_device);

#endif
