#include "device/gpu_clock.h"

#include <stdlib.h>

#include "base/clock.h"
#include "device/driver.h"

/* The driver gives a float of milliseconds, which is exact to 0.06 microseconds this far. */
#define FARTHEST_FROM_BASE ((int64_t)SECOND)
/* Two crystals drift apart by less than one part in this many. */
enum { DRIFT = 5000 };

/* The device reaches an event after it was recorded, and on an idle stream at once. So the clocks
 * are set by the events that took least, and no synchronisation is needed. Only a mark that opens
 * an operator may have found its stream idle. On a stream that never is, the events that took least
 * are those reached just after the resolver has looked. */
static void anchor(struct gpu_clock *clock, const struct mark *mark) {
    uint64_t earliest = later(mark->recorded, mark->unreached_at);
    int64_t least = (int64_t)earliest - mark->time, most = (int64_t)clock_now() - mark->time;
    bool may_be_close = !mark->launched || mark->unreached_at;
    uint64_t drift = may_be_close ? elapsed(clock->anchored_at, earliest) / DRIFT : 0;
    if (!clock->anchored_at || clock->offset <= least + (int64_t)drift) {
        clock->offset = least;
        clock->anchored_at = later(clock->anchored_at, earliest);
    } else if (clock->offset > most) {
        clock->offset = most;
    }
}

enum reading gpu_clock_read(struct gpu_clock *clock, struct mark *mark) {
    float ms = 0;
    int result = clock->base ? driver.cuEventElapsedTime(&ms, clock->base, mark->event) : 0;
    if (result && result != CUDA_NOT_READY) {
        driver_check("cuEventElapsedTime", result);
        return READ_FAILED;
    }
    /* Only a query reports a kernel that has failed, and so will never end. */
    if (result || !clock->base) {
        uint64_t now = clock_now();
        int state = driver.cuEventQuery(mark->event);
        if (state == CUDA_NOT_READY) mark->unreached_at = now;
        if (state != CUDA_NOT_READY && !driver_check("cuEventQuery", state)) return READ_FAILED;
        if (state || result) return READ_NOT_YET;
    }
    int64_t since_base = (int64_t)((double)ms * MILLISECOND);
    mark->time = clock->base_time + since_base;
    if (!clock->base || llabs(since_base) > FARTHEST_FROM_BASE) {
        void *unneeded = clock->base;
        clock->base = mark->event;
        clock->base_time = mark->time;
        mark->event = unneeded;
    }
    anchor(clock, mark);
    return READ_DONE;
}
