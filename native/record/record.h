/* What the program's threads tell the writer. */
#ifndef MXPROF_RECORD_H
#define MXPROF_RECORD_H

#include "api.h"
#include "record/device_time.h"
#include "record/signature.h"

/* Where a call came from. All but `step` and `stack` are text ids. */
enum { ORIGIN_ID_BITS = 21 };
struct __attribute__((packed, aligned(4))) origin {
    uint32_t src, layer, step;
    uint64_t stack : ORIGIN_ID_BITS, custom : ORIGIN_ID_BITS, test : ORIGIN_ID_BITS;
};

enum thread_state { THREAD_RUNNING, THREAD_GIL, THREAD_ASLEEP, THREAD_LOCKED };

enum observation { SAW_SUBNORMAL = 1, SAW_ONEDNN_FALLBACK = 2 };

/* Counters of the process, other than its RSS and CPU use. */
enum gauge {
    GAUGE_THREADS,
    GAUGE_BUSY_THREADS,
    GAUGE_WAITING,
    GAUGE_CORES,
    GAUGE_LOAD,
    GAUGE_THROTTLED,
    GAUGE_FILES,
    GAUGE_POOL,
    GAUGE_AGENT,
    GAUGES
};

enum record_kind {
    REC_THREAD,  /* a new thread owns this ring; id: its tid */
    REC_GAP,     /* the thread's records before this one were dropped */
    REC_MODE,    /* value: the new mode; id: since when, if not now */
    REC_BEGIN,   /* a nested span; detail: `via` */
    REC_END,     /* detail: the error; value: a blocking call's CPU time */
    REC_ASLEEP,  /* value: the time asleep in the gap that the last REC_BEGIN ended */
    REC_SPAN,    /* a span that is over; id: the start; value: the end */
    REC_SWITCH,  /* greenlets: id leaves calls open, and value resumes its own; either may be 0 */
    REC_PUSH,    /* payload: `count` variables read, `value` written, then the signature */
    REC_RUN,     /* the engine calls an operator */
    REC_STARTED, /* it has waited for the GPU work that it needs, and only now begins */
    REC_NODE_BEGIN,      /* a node of the running operator; payload: its signature */
    REC_NODE_END,        /* count: observations; value: its ticket, or 0 */
    REC_RETURN,          /* an asynchronous operator's function returns before it has completed */
    REC_DONE,            /* detail: the error; count: observations; value: its ticket, or 0 */
    REC_PREPARED,        /* it has tuned or compiled; id: since when */
    REC_DEVICE,          /* id: a ticket; payload: its device_time */
    REC_DEVICE_PROGRESS, /* value: a time by which all that the GPUs finished has been told */
    REC_SKIP,            /* the engine will never run it; value: the operators in it */
    REC_SCRATCH,         /* id: a variable that guards scratch space */
    REC_WAIT_BEGIN,      /* value: 1 for a wait on everything */
    REC_WAIT_END,
    REC_ALLOC,  /* id: the address; value: the size; detail: 1 for scratch space */
    REC_FREE,   /* id: the address; value: its array's variable, or 0 */
    REC_DROP,   /* Python lets go of an array; id: its variable */
    REC_DELETE, /* so does its last holder; id: the variable */
    REC_POOL, /* a pool takes a block; id: the address; value: the size, or 0 as it gives it back */
    REC_OUT_OF_MEMORY, /* value: the size; id: the GPU's total; payload: its free bytes */
    REC_TASK_BEGIN,    /* a span that need not nest; detail: the domain */
    REC_TASK_END,
    REC_STEP,      /* value: the start or 0; id: the index; name: the loop; detail: the model */
    REC_COUNTER,   /* detail: the domain */
    REC_PROCESS,   /* id: the RSS; value: the CPU time */
    REC_GAUGE,     /* detail: which; id: since when the value holds */
    REC_MARKER,    /* detail: the domain; value: the scope's letter */
    REC_PRIMITIVE, /* value: the duration; detail: the implementation; id: the problem */
    REC_SAMPLE,    /* id: the tid; value: when; detail: its state; no stack: it runs no Python */
    REC_FOREIGN,   /* from MXNet's own profiler; id: the start; value: the end; detail: the tid or 0
                    */
};

/* `words` words of payload fill the records that follow. */
struct record {
    uint64_t time;
    uint8_t kind, category;
    uint16_t flags, words, count;
    uint64_t id, value;
    uint32_t name, detail, device;
    struct origin origin;
};

_Static_assert(sizeof(struct record) == 64, "a record is one cache line");

enum {
    RECORD_WORDS = sizeof(struct record) / sizeof(uint64_t),
    MAX_VARIABLES = 4096,
    MAX_PAYLOAD_WORDS = MAX_VARIABLES + MAX_SIGNATURE_WORDS,
};

/* The end of a C API call is known from the nesting alone. */
#define API_SPAN_ID UINT64_MAX

enum { DEVICE_CPU = 1, DEVICE_GPU = 2, DEVICE_TYPE_SHIFT = 24 };

static inline uint32_t device_pack(int32_t type, int32_t id) {
    return (uint32_t)type << DEVICE_TYPE_SHIFT | ((uint32_t)id & ((1u << DEVICE_TYPE_SHIFT) - 1));
}

#endif
