#include "tap/convention.h"

#include <string.h>

#include "tap/exceptions.h"
#include "tap/library.h"

typedef const struct mx_function *self_t;
typedef struct mx_run_context run_t;
typedef struct mx_callback callback_t;

static bool by_value;
static void (*receiver)(struct invocation *);

static void sync_by_value(self_t self, run_t run) {
    receiver(&(struct invocation){self, &run, NULL, NULL});
}

static void sync_by_address(self_t self, run_t *run) {
    receiver(&(struct invocation){self, run, NULL, NULL});
}

static void async_by_value(self_t self, run_t run, callback_t complete) {
    receiver(&(struct invocation){self, &run, NULL, &complete});
}

static void async_by_address(self_t self, run_t *run, callback_t *complete) {
    receiver(&(struct invocation){self, run, NULL, complete});
}

static void started_by_value(self_t self, run_t run, callback_t start, callback_t complete) {
    receiver(&(struct invocation){self, &run, &start, &complete});
}

static void started_by_address(self_t self, run_t *run, callback_t *start, callback_t *complete) {
    receiver(&(struct invocation){self, run, start, complete});
}

#define ERASED(function) ((void (*)(void))(function))
#define LIKE(model, invoker) ((__typeof__(&model))(invoker))

void (*convention_invoker(bool asynchronous))(void) {
    if (!asynchronous) return by_value ? ERASED(sync_by_value) : ERASED(sync_by_address);
    if (mxnet_layout.start_callback)
        return by_value ? ERASED(started_by_value) : ERASED(started_by_address);
    return by_value ? ERASED(async_by_value) : ERASED(async_by_address);
}

void convention_call(const struct invocation *call) {
    self_t self = call->function;
    if (!call->on_complete && by_value)
        LIKE(sync_by_value, self->invoker)(self, *call->run);
    else if (!call->on_complete)
        LIKE(sync_by_address, self->invoker)(self, call->run);
    else if (!call->on_start && by_value)
        LIKE(async_by_value, self->invoker)(self, *call->run, *call->on_complete);
    else if (!call->on_start)
        LIKE(async_by_address, self->invoker)(self, call->run, call->on_complete);
    else if (by_value)
        LIKE(started_by_value, self->invoker)(self, *call->run, *call->on_start,
                                              *call->on_complete);
    else
        LIKE(started_by_address, self->invoker)(self, call->run, call->on_start, call->on_complete);
}

/* The probes have the property kAsync and no variables, so every engine runs them at once on the
 * pushing thread. They start no worker, and their made-up device id marks their RunContext. */
static const struct mx_context PROBE_CONTEXT = {1, 0x6d787072};
static const struct mx_vector NO_VARIABLES;

static struct {
    void *engine;
    uintptr_t stack_top;
    bool seen_by_value, seen_by_address, proven;
} probe;

static bool manage_probe(struct mx_function *to, const struct mx_function *from, int operation) {
    if (operation == MANAGER_CLONE) memcpy(to->storage, from->storage, sizeof to->storage);
    return false;
}

static bool is_probe_context(const run_t *run) {
    return run->context.type == PROBE_CONTEXT.type && run->context.id == PROBE_CONTEXT.id;
}

static void look_by_address(self_t self, const run_t *address) {
    (void)self;
    uintptr_t where = (uintptr_t)address;
    bool on_stack = where > (uintptr_t)__builtin_frame_address(0) && where < probe.stack_top;
    probe.seen_by_address = on_stack && where % sizeof(void *) == 0 && is_probe_context(address);
}

#ifdef __x86_64__
/* One of the two arguments is real. The other is whatever a register or the stack held. */
static void look_both_ways(self_t self, const run_t *address, run_t value) {
    probe.seen_by_value = is_probe_context(&value);
    look_by_address(self, address);
}
#define LOOK look_both_ways
#else
/* AArch64 passes structures of this size by address, whichever way they are declared. */
#define LOOK look_by_address
#endif

static bool is_engine_callback(const callback_t *callback) {
    return callback->engine == probe.engine && library_contains((const void *)callback->call);
}

static void prove(struct invocation *call) {
    probe.proven = is_probe_context(call->run) && is_engine_callback(call->on_complete);
    /* The engine completes an operator that throws. Otherwise it would wait for ever. */
    if (!probe.proven) throw_error("mxprof does not know this engine");
    call->on_complete->call(probe.engine, call->on_complete->parameter, NULL);
}

static void push_proof(void *engine) {
    struct mx_function function = {.manager = manage_probe, .invoker = convention_invoker(true)};
    ((engine_push_async *)(*(void ***)engine)[SLOT_PUSH_ASYNC])(engine, &function, PROBE_CONTEXT,
                                                                &NO_VARIABLES, &NO_VARIABLES,
                                                                PROPERTY_ASYNC, 0, NULL, false);
}

/* Where both looks succeed, the names of the library's invokers decide: "O" marks a reference. */
static bool choose_convention(void) {
    static const char handler[] = "_ZNSt17_Function_handlerIFvN5mxnet10RunContextE";
    by_value = probe.seen_by_value;
    if (probe.seen_by_value != probe.seen_by_address) return true;
    if (!probe.seen_by_value) return false;
    by_value = library_mentions(handler, "_M_invokeERKSt9_Any_dataS");
    return by_value != library_mentions(handler, "_M_invokeERKSt9_Any_dataO");
}

bool convention_detect(void *engine, void (*receive)(struct invocation *)) {
    static const char on_start[] =
        "_ZN5mxnet6engine14ThreadedEngine13OnStartStaticEPNS_6EngineEPvPKN4dmlc5ErrorE";
    /* The two callbacks look alike, so no probe could tell one from the other. */
    if (mxnet_layout.start_callback != (library_symbol(on_start) != NULL)) return false;
    void **vtable = *(void ***)engine;
    probe.engine = engine;
    probe.stack_top = (uintptr_t)__builtin_frame_address(0);

    struct mx_function function = {.manager = manage_probe, .invoker = ERASED(LOOK)};
    ((engine_push_sync *)vtable[SLOT_PUSH_SYNC])(engine, &function, PROBE_CONTEXT, &NO_VARIABLES,
                                                 &NO_VARIABLES, PROPERTY_ASYNC, 0, NULL);
    if (!choose_convention()) return false;

    receiver = prove;
    call_ignoring_errors(push_proof, engine);
    receiver = receive;
    return probe.proven;
}
