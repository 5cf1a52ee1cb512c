/* When a GPU ran an operator, as the resolver tells the writer. */
#ifndef MXPROF_DEVICE_TIME_H
#define MXPROF_DEVICE_TIME_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The parts of a GPU that work side by side. */
enum device_unit { UNIT_KERNELS, UNIT_TO_DEVICE, UNIT_TO_HOST, UNIT_TO_PEER, DEVICE_UNITS };

/* On the host's clock. `end` is 0 where it could not be timed. */
struct device_time {
    uint64_t start, end;
    uint64_t overlapped; /* the time that went to other streams' work instead */
    uint64_t bytes;      /* of an operator that only copies */
    uint64_t unit;
};

/* A ticket joins an operator's launch to its device time, and says on which stream it ran. */
enum { MAX_GPUS = 64, STREAMS_OF_GPU = 100, TICKET_SERIAL_BITS = 48 };

static inline uint64_t ticket_make(unsigned gpu, unsigned stream, uint64_t serial) {
    return (uint64_t)(gpu * STREAMS_OF_GPU + stream) << TICKET_SERIAL_BITS | serial;
}

/* The GPU times STREAMS_OF_GPU, plus the stream's number. */
static inline uint32_t ticket_stream(uint64_t ticket) {
    return (uint32_t)(ticket >> TICKET_SERIAL_BITS) % (MAX_GPUS * STREAMS_OF_GPU);
}

#endif
