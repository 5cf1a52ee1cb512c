/* A std::function that stands in for one of the engine's, and records when it runs. */
#ifndef MXPROF_CLOSURE_H
#define MXPROF_CLOSURE_H

#include <stdatomic.h>

#include "device/timing.h"
#include "tap/convention.h"
#include "tap/segment.h"

/* Copies of the std::function share one closure. It dies with the last of them; if it has not
 * run by then, the engine skipped it. */
struct closure {
    struct mx_function original;
    _Atomic uint32_t references;
    bool has_run;
    uint16_t flags;
    uint32_t name, graph;
    uint64_t id; /* 0 for a long-lived operator, whose runs have closures of their own */
    uintptr_t deleted_variable; /* of an operator that does only that, and has no id either */
    struct mx_callback on_start, on_complete;
    struct segment *segment;
    struct closure *long_lived; /* holds the function and the segment that this one runs */
};

/* The operator that a thread is running. */
struct running {
    uint64_t id;
    const struct segment *segment;
    size_t next_node;
    uint32_t graph;
    uint16_t flags;
    bool completed;
    bool has_cuda_graph; /* so its nodes do not run in the order of its name */
    const struct mx_run_context *context;
    struct timing_scope timing;
};

/* Set before the hooks go in. */
extern bool times_gpus;

extern _Thread_local struct running this_running;

/* PushSync calls PushAsync, which calls NewOperator and Push. Only the outermost is wrapped. */
enum inner_call { NO_INNER_CALL, INNER_PUSH_ASYNC, INNER_NEW_OPERATOR, INNER_PUSH };
extern _Thread_local enum inner_call expected_call;

/* These take over `function` in place, or return NULL and leave it where memory ran out. */
struct closure *closure_wrap(struct mx_function *function, bool asynchronous);
struct closure *closure_for_run(struct mx_function *function, struct closure *long_lived);

/* A long-lived closure for an operator that was made before the tap came, or NULL. A worker may be
 * running that operator, so it stays as it is. Destroy `holder` to let go of the closure. */
struct closure *closure_borrow(struct mx_function *holder, const struct mx_engine_operator *older);

/* The closure in `function`, if it is one of ours. */
struct closure *closure_of(const struct mx_function *function);
void function_destroy(struct mx_function *function);

void closure_receive(struct invocation *invocation);

#endif
