/* A GPU's clock, and how it stands to the host's. For the resolver alone. */
#ifndef MXPROF_GPU_CLOCK_H
#define MXPROF_GPU_CLOCK_H

#include "device/streams.h"

/* All zeros is one that has read no event. */
struct gpu_clock {
    void *base; /* the event from which others are measured */
    int64_t base_time;
    int64_t offset; /* the host's time, less the device's */
    uint64_t anchored_at;
};

enum reading { READ_DONE, READ_NOT_YET, READ_FAILED };

/* Sets the mark's `time`, if the device has reached it. It may swap the mark's event for another.
 */
enum reading gpu_clock_read(struct gpu_clock *clock, struct mark *mark);

#endif
