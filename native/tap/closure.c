#include "tap/closure.h"

#include <stdlib.h>

#include "base/texts.h"
#include "base/thread_local.h"
#include "device/resolver.h"
#include "record/rings.h"
#include "tap/arrays.h"
#include "tap/exceptions.h"
#include "tap/observations.h"
#include "vendor/vendor.h"

_Thread_local struct running this_running;
_Thread_local enum inner_call expected_call;
bool times_gpus;

/* At an operator's start, this drops what was observed before. */
static void emit(enum record_kind kind, uint64_t id, uint32_t error) {
    struct running *running = ADDRESS_OF_LOCAL(this_running);
    struct record record = {.kind = (uint8_t)kind, .id = id, .detail = error};
    bool is_here = running->id == id, ends_timing = is_here && running->timing.stream;
    if (is_here) record.count = observations_take();
    if (ends_timing && kind == REC_DONE) record.value = timing_ticket(&running->timing);
    rings_emit(&record, NULL);
    if (ends_timing) timing_leave(&running->timing, kind == REC_DONE);
}

void function_destroy(struct mx_function *function) {
    if (function->manager) function->manager(function, function, MANAGER_DESTROY);
}

static void report_skipped(const struct closure *closure) {
    uint64_t operators = !(closure->flags & (FLAG_MARKER | FLAG_BULK));
    if (closure->long_lived) operators = later(1, closure->long_lived->segment->node_count);
    rings_emit(&(struct record){.kind = REC_SKIP, .id = closure->id, .value = operators}, NULL);
}

static void release(struct closure *closure) {
    if (atomic_fetch_sub_explicit(&closure->references, 1, memory_order_acq_rel) != 1) return;
    if (closure->id && !closure->has_run) report_skipped(closure);
    function_destroy(&closure->original);
    if (closure->long_lived) release(closure->long_lived);
    segment_free(closure->segment);
    free(closure);
}

static bool manage(struct mx_function *to, const struct mx_function *from, int operation) {
    struct closure *closure = from->storage[0];
    if (operation == MANAGER_CLONE) {
        atomic_fetch_add_explicit(&closure->references, 1, memory_order_relaxed);
        to->storage[0] = closure;
    } else if (operation == MANAGER_DESTROY) {
        release(closure);
    } else {
        to->storage[0] = NULL; /* target() and target_type(), which MXNet never calls */
    }
    return false;
}

struct closure *closure_wrap(struct mx_function *function, bool asynchronous) {
    struct closure *closure = malloc(sizeof *closure);
    if (!closure) return NULL;
    *closure = (struct closure){.original = *function, .references = 1};
    *function = (struct mx_function){{closure, NULL}, manage, convention_invoker(asynchronous)};
    return closure;
}

struct closure *closure_for_run(struct mx_function *function, struct closure *long_lived) {
    *function = (struct mx_function){0};
    struct closure *closure = closure_wrap(function, true);
    if (!closure) return NULL;
    atomic_fetch_add_explicit(&long_lived->references, 1, memory_order_relaxed);
    closure->long_lived = long_lived;
    return closure;
}

/* The engine deletes an operator only after its runs, so the function needs no copy. */
struct closure *closure_borrow(struct mx_function *holder, const struct mx_engine_operator *older) {
    *holder = older->function;
    holder->manager = NULL;
    struct closure *closure = closure_wrap(holder, true);
    if (!closure) return NULL;
    closure->segment = segment_new(older->name ? older->name : "", &older->reads, &older->writes,
                                   older->property, false);
    return closure->segment ? closure : NULL;
}

struct closure *closure_of(const struct mx_function *function) {
    return function->manager == manage ? function->storage[0] : NULL;
}

static uint32_t intern_error(const char *message) {
    const char *trace = strstr(message, "\nStack trace");
    size_t length = trace ? (size_t)(trace - message) : strlen(message);
    while (length && message[length - 1] == '\n') length--;
    return text_intern_message(message, length);
}

/* May come on any thread. The engine's callback may free the closure, so it comes last. */
static void complete(void *engine, void *parameter, const void *error) {
    const struct closure *closure = parameter;
    struct mx_callback original = closure->on_complete;
    emit(REC_DONE, closure->id, error ? intern_error(error_message(error)) : 0);
    if (this_running.id == closure->id) this_running.completed = true;
    original.call(engine, original.parameter, error);
}

static bool is_timed_on_gpu(const struct running *running) {
    const struct mx_run_context *run = running->context;
    return run->context.type == DEVICE_GPU && run->stream && times_gpus &&
           !(running->flags & FLAG_MARKER);
}

static void begin_timing(struct running *running) {
    const struct mx_run_context *run = running->context;
    if (is_timed_on_gpu(running) && !running->timing.stream)
        running->timing = timing_enter((unsigned)run->context.id, *run->stream);
}

/* Here 2.0's asynchronous engine waits for the kernels of an operator's inputs, or has its stream
 * wait for them. */
static void start(void *engine, void *parameter, const void *error) {
    const struct closure *closure = parameter;
    closure->on_start.call(engine, closure->on_start.parameter, error);
    if (this_running.id != closure->id) return;
    rings_emit(&(struct record){.kind = REC_STARTED, .id = closure->id}, NULL);
    begin_timing(&this_running);
}

struct run {
    struct invocation call;
    struct running outer;
    bool has_vendor_range;
};

static void leave(struct run *run, enum record_kind kind, uint32_t error) {
    struct running *running = &this_running;
    if (!running->completed) emit(kind, running->id, error);
    if (run->has_vendor_range) vendor_pop();
    *running = run->outer;
}

static void call_original(void *run) {
    convention_call(&((struct run *)run)->call);
}

/* The engine completes a failed operator itself, without our callback. */
static void note_failure(void *run, const char *message) {
    leave(run, REC_DONE, intern_error(message));
}

static void restore_deleted(const uintptr_t *outer) {
    deleted_variable = *outer;
}

void closure_receive(struct invocation *invocation) {
    struct closure *closure = invocation->function->storage[0];
    const struct closure *owner = closure->long_lived ? closure->long_lived : closure;
    invocation->function = &owner->original;
    expected_call = NO_INNER_CALL; /* the operator's pushes are no part of an earlier one */
    if (!closure->id) {
        __attribute__((cleanup(restore_deleted))) uintptr_t outer = deleted_variable;
        deleted_variable = closure->deleted_variable;
        convention_call(invocation);
        return;
    }

    struct running *running = ADDRESS_OF_LOCAL(this_running);
    struct run run = {*invocation, *running, false};
    struct mx_callback on_start, on_complete;
    if (invocation->on_complete) {
        closure->on_complete = *invocation->on_complete;
        on_complete = (struct mx_callback){complete, closure->on_complete.engine, closure};
        run.call.on_complete = &on_complete;
    }
    closure->has_run = true;
    *running = (struct running){.id = closure->id,
                                .segment = owner->segment,
                                .graph = closure->graph,
                                .flags = closure->flags,
                                .context = invocation->run};
    run.has_vendor_range = vendor_active && !(closure->flags & FLAG_MARKER);
    if (run.has_vendor_range) vendor_push(closure->name, mxp_text(closure->name));
    emit(REC_RUN, closure->id, 0);
    if (!invocation->on_start) {
        begin_timing(running);
    } else if (is_timed_on_gpu(running) || resolver_is_needed()) {
        closure->on_start = *invocation->on_start;
        on_start = (struct mx_callback){start, closure->on_start.engine, closure};
        run.call.on_start = &on_start;
    }
    call_observing_errors(call_original, note_failure, &run);
    /* The closure may be gone by now. */
    leave(&run, invocation->on_complete ? REC_RETURN : REC_DONE, 0);
}
