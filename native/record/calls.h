/* The Python call that a thread is in. The tap copies its origin into each operator pushed. */
#ifndef MXPROF_CALLS_H
#define MXPROF_CALLS_H

#include <stdatomic.h>

#include "base/wakeup.h"
#include "record/record.h"

struct call {
    struct origin origin;
    uint32_t name;
    uint32_t graph;        /* the graph that is running, as mxp_name_node() takes it */
    uint32_t inside;       /* a bit for each category of call that encloses this one */
    uint32_t api_recorded; /* a stack of bits, one for each open C API call */
    uint16_t flags;
    uint8_t category;
    uint8_t setups; /* a bit for each kind of set-up that encloses this call */
};

extern _Thread_local struct call this_call;
extern _Atomic uint32_t capture_mode; /* its upper bits are calls.c's own */
enum { FOR_SAMPLER, FOR_CORES };
extern struct wakeup capture_resumed[2];

/* What is captured, for the program's own trace or for a window of `mxprof record`. */
static inline uint32_t current_mode(void) {
    return (uint8_t)atomic_load_explicit(&capture_mode, memory_order_relaxed);
}

/* Returns the mode that the window gets. */
uint32_t calls_set_window(bool is_open);

static inline bool is_inside(const struct call *call, enum category category) {
    return call->inside & 1u << category;
}

/* Whether the mode asks for operators queued by a call with these flags. */
static inline bool wants_operators(uint32_t flags) {
    return current_mode() & (flags & FLAG_SYMBOLIC ? MODE_SYMBOLIC : MODE_IMPERATIVE);
}

/* False on the engine's threads, which make no calls, and inside a call that queues operators. */
bool calls_is_between_dispatches(void);

struct origin call_origin(const struct call *call);

struct call_request {
    enum category category;
    uint32_t flags, name, src, stack, via;
    /* A layer's path, a CustomOp's name, a dispatch's bound graph, or a kind of set-up's bit. */
    uint32_t scope;
};

/* Lives on the caller's stack, and nothing points to it, so greenlets may move it. */
struct open_call {
    struct call outer;
    uint64_t id, cpu_start;
    uint8_t category;
    bool has_vendor_range;
};

/* False where the call is not recorded, or is part of one that is. */
bool call_is_wanted(const struct call_request *request);
void call_begin(struct open_call *open, const struct call_request *request);
void call_end(const struct open_call *open, uint32_t error, uint32_t flags);

void calls_reset_in_child(void);

#endif
