/* A span as the model holds it, and as a sink gets it. */
#ifndef MXPROF_SPAN_H
#define MXPROF_SPAN_H

#include "base/clock.h"
#include "base/heap.h"
#include "base/map.h"
#include "base/texts.h"
#include "model/signatures.h"
#include "record/record.h"

/* Part of a wait's time, and what took it. The name is NO_TEXT where that was forgotten. */
struct cause {
    uint32_t name, src;
    bool queued_behind, is_traffic;
    uint64_t ns;
};

struct span {
    uint64_t start, end, allocated;
    uint64_t scratch;    /* the part of `allocated` that is scratch space */
    uint64_t flow_start; /* where the arrow to this span begins, or 0 */
    uint32_t flow_tid, tid;
    uint32_t name, error;
    uint32_t detail; /* a wait's `via`, a task's domain, a primitive's implementation, or the
                        operator that a preparation is for */
    uint32_t extra;  /* an operator's device, a step's index, or a primitive's problem */
    struct origin origin;
    uint8_t category;
    union {
        uint8_t observed; /* of an operator */
        uint8_t within;   /* of a call: the category of the one that has its time otherwise */
    };
    uint16_t flags;
    struct signature *signature;
    struct map *causes;
    const struct device_time *on_device; /* only as a sink gets it */
    union {
        uint64_t pushed; /* of an operator; 0 where unknown, and for a CustomOp's body */
        struct {
            uint64_t cpu, asleep; /* of a Python call */
        };
        struct {
            uint32_t thread, loop, model; /* of a step */
        };
    };
};

/* The text id of a category's name. A user's category is the domain. */
uint32_t category_text(enum category category, uint32_t domain);
/* "cpu/0" after `prefix`, as a text id. */
uint32_t device_text(const char *prefix, uint32_t device);

/* Whether an operator with this name talks to other processes or devices. */
bool is_communication(uint32_t name);

enum { MAX_NAMED_CAUSES = 16, MAX_CAUSES = MAX_NAMED_CAUSES + 4 };
/* Lists the largest causes in order, and then sums of the rest. Returns how many rows. */
size_t causes_list(const struct map *causes, struct cause rows[static MAX_CAUSES]);

static inline void span_free_causes(struct span *span) {
    if (span->causes) map_clear(span->causes, heap_free);
    heap_free(span->causes);
}

/* A thread that is preempted after it stamps a record delivers it behind newer ones. Times are
 * unsigned, so an end before the start would read as centuries. */
static inline void span_end_at(struct span *span, uint64_t time) {
    span->end = later(time, span->start);
}

/* The program's own calls of MXNet, of which steps are made. */
static inline bool is_python_call(enum category category) {
    return 1u << category & (1u << CAT_DISPATCH | 1u << CAT_BLOCKING | 1u << CAT_DATA |
                             1u << CAT_KVSTORE | 1u << CAT_LAYER);
}

static inline bool is_users_category(enum category category) {
    return category >= CAT_TASK && category <= CAT_COUNTER;
}

#endif
