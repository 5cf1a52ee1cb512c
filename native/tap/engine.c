/* Hooks in the engine's virtual table: every push, and every wait. */
#include "base/texts.h"
#include "base/thread_local.h"
#include "record/calls.h"
#include "record/rings.h"
#include "tap/arrays.h"
#include "tap/closure.h"
#include "tap/hooks.h"
#include "tap/library.h"
#include "tap/nodes.h"

static const char ENGINE_GET[] = "_ZN5mxnet6Engine3GetEv";

static struct {
    void *(*get)(void);
    engine_new_operator *new_operator;
    engine_push *push;
    engine_push_async *push_async;
    engine_push_sync *push_sync;
    void (*wait_for_var)(void *engine, void *variable);
    void (*wait_for_all)(void *engine);
} original;

static atomic_bool is_attached;
static void (*refuse)(void);

struct expectation {
    enum inner_call *expected, afterwards;
};

static void end_expectation(const struct expectation *expectation) {
    *expectation->expected = expectation->afterwards;
}

/* For the rest of the scope, exceptions included. A bulk's flush can nest in any push. */
#define EXPECT(place, call, afterwards)                                                            \
    __attribute__((cleanup(end_expectation))) struct expectation ends = {place, afterwards};       \
    *ends.expected = (call)

static bool is_recorded(uint16_t flags) {
    return flags & (FLAG_MARKER | FLAG_BULK) ? current_mode() : wants_operators(this_call.flags);
}

static size_t copy_variables(uint64_t *to, const struct mx_vector *variables, size_t room) {
    size_t count = vector_size(variables) < room ? vector_size(variables) : room;
    if (count) memcpy(to, variables->begin, count * sizeof *to);
    return count;
}

struct push {
    const char *name;
    uint16_t flags;
    struct mx_context context;
    const struct mx_vector *reads, *writes;
};

static uint64_t next_push_id(void) {
    /* A cache line of its own, or each push would take from the workers what lies beside it. */
    static struct {
        _Alignas(64) _Atomic uint64_t count;
    } pushes;
    return atomic_fetch_add_explicit(&pushes.count, 1, memory_order_relaxed) + 1;
}

static void announce(struct closure *closure, uint32_t name, const struct push *push) {
    const struct call *call = ADDRESS_OF_LOCAL(this_call);
    closure->id = next_push_id();
    closure->name = name;
    closure->flags = push->flags | call->flags;
    closure->graph = call->graph;

    size_t variables = vector_size(push->reads) + vector_size(push->writes);
    if (variables > MAX_VARIABLES) variables = MAX_VARIABLES;
    if (push->flags & FLAG_BULK) variables = 0; /* its operators have their own */
    uint64_t payload[variables + MAX_SIGNATURE_WORDS];
    size_t written = vector_size(push->writes) < variables ? vector_size(push->writes) : variables;
    size_t read = copy_variables(payload, push->reads, variables - written);
    copy_variables(payload + read, push->writes, written);
    size_t signature_words = nodes_signature_for_push(push->name, payload + variables);
    if (signature_words && written) arrays_find_variable(nodes_first_output(), push->writes);
    struct origin origin = call_origin(call);
    /* Whichever operator first needs random numbers has them seeded, once for all. */
    if (push->name && strncmp(push->name, "Resource", 8) == 0) origin.layer = 0;
    rings_emit(&(struct record){.kind = REC_PUSH,
                                .flags = closure->flags,
                                .words = (uint16_t)(variables + signature_words),
                                .count = (uint16_t)read,
                                .id = closure->id,
                                .value = written,
                                .name = name,
                                .device = device_pack(push->context.type, push->context.id),
                                .origin = origin},
               payload);
}

static void wrap(struct mx_function *function, bool asynchronous, int property, struct push *push) {
    if (property == PROPERTY_DELETE_VARIABLE || !function->manager) return;
    if (!push->name || is_bookkeeping(push->name)) push->flags = FLAG_MARKER;
    if (!is_recorded(push->flags)) return;
    struct closure *closure = closure_wrap(function, asynchronous);
    if (closure) announce(closure, push->name ? nodes_name_for_push(push->name) : 0, push);
}

static void push_sync(void *engine, struct mx_function *function, struct mx_context context,
                      const struct mx_vector *reads, const struct mx_vector *writes, int property,
                      int priority, const char *name) {
    if (current_mode())
        wrap(function, false, property, &(struct push){name, 0, context, reads, writes});
    EXPECT(ADDRESS_OF_LOCAL(expected_call), INNER_PUSH_ASYNC, NO_INNER_CALL);
    original.push_sync(engine, function, context, reads, writes, property, priority, name);
}

/* The array's memory is freed in the operator that deletes its variable, perhaps much later.
 *
 * An array dies with its last reference. If the engine lags, a queued operator has that, and the
 * program let go earlier. What a call lets go of, as `backward` does of its graph, counts as gone
 * with its last use, since a lagging engine hides the difference. */
static void wrap_deletion(struct mx_function *function, const struct mx_vector *writes) {
    if (!(current_mode() & MODE_MEMORY) || vector_size(writes) != 1 || !function->manager) return;
    struct closure *closure = closure_wrap(function, true);
    if (!closure) return;
    closure->deleted_variable = (uintptr_t)writes->begin[0];
    if (calls_is_between_dispatches())
        rings_emit(&(struct record){.kind = REC_DELETE, .id = closure->deleted_variable}, NULL);
}

static void push_async(void *engine, struct mx_function *function, struct mx_context context,
                       const struct mx_vector *reads, const struct mx_vector *writes, int property,
                       int priority, const char *name, bool wait) {
    bool is_bulk = name && name[0] == 'I' && strcmp(name, "ImperativeBulk") == 0;
    if (property == PROPERTY_DELETE_VARIABLE) wrap_deletion(function, writes);
    enum inner_call *expected = ADDRESS_OF_LOCAL(expected_call);
    if (current_mode() && (is_bulk || *expected != INNER_PUSH_ASYNC))
        wrap(function, true, property,
             &(struct push){name, is_bulk ? FLAG_BULK : 0, context, reads, writes});
    EXPECT(expected, INNER_NEW_OPERATOR, is_bulk ? *expected : NO_INNER_CALL);
    original.push_async(engine, function, context, reads, writes, property, priority, name, wait);
}

/* Wraps even while nothing is recorded, because the operator may run later. */
static void *new_operator(void *engine, struct mx_function *function, const struct mx_vector *reads,
                          const struct mx_vector *writes, int property, const char *name,
                          bool wait) {
    enum inner_call *expected = ADDRESS_OF_LOCAL(expected_call);
    if (*expected != INNER_NEW_OPERATOR && function->manager) {
        struct segment *segment = segment_new(name ? name : "", reads, writes, property, wait);
        struct closure *closure = segment ? closure_wrap(function, true) : NULL;
        if (closure)
            closure->segment = segment;
        else
            segment_free(segment);
    }
    *expected = *expected == INNER_NEW_OPERATOR ? INNER_PUSH : NO_INNER_CALL;
    return original.new_operator(engine, function, reads, writes, property, name, wait);
}

/* NULL for one that PushAsync has made for a single run. */
static struct closure *long_lived_closure(const struct mx_engine_operator *pushed,
                                          enum inner_call expected, struct mx_function *borrowed) {
    struct closure *closure = closure_of(&pushed->function);
    if (!closure && expected == NO_INNER_CALL) return closure_borrow(borrowed, pushed);
    return closure && closure->segment ? closure : NULL;
}

/* A recorded run goes through PushAsync, as it does in NaiveEngine. That gives each run a closure
 * of its own, which tells a skipped run from a late one. */
static void push(void *engine, void *operator_handle, struct mx_context context, int priority,
                 bool profiling) {
    enum inner_call *expected = ADDRESS_OF_LOCAL(expected_call);
    __attribute__((cleanup(function_destroy))) struct mx_function borrowed = {0}, function = {0};
    struct closure *long_lived =
        current_mode() ? long_lived_closure(operator_handle, *expected, &borrowed) : NULL;
    struct closure *closure = NULL;
    if (long_lived && wants_operators(this_call.flags))
        closure = closure_for_run(&function, long_lived);
    if (!closure) {
        EXPECT(expected, INNER_PUSH_ASYNC, NO_INNER_CALL);
        original.push(engine, operator_handle, context, priority, profiling);
        return;
    }
    const struct segment *segment = long_lived->segment;
    bool is_single = segment->node_count == 1;
    /* Its own name lists its nodes, and so is new with each model. */
    bool needs_name = *segment->name && !nodes_are_timed;
    announce(closure,
             is_single ? segment->nodes[0].operator_name
                       : text_intern(TEXT_OPERATOR, needs_name ? segment->name : "segment"),
             &(struct push){NULL, is_single ? 0 : FLAG_SEGMENT, context, &segment->reads,
                            &segment->writes});
    EXPECT(expected, INNER_NEW_OPERATOR, NO_INNER_CALL);
    original.push_async(engine, &function, context, &segment->reads, &segment->writes,
                        segment->property, priority, segment->name, segment->wait);
}

struct wait {
    bool is_recorded, is_implicit;
    struct open_call call;
};

/* A wait inside a dispatch, as for a dynamic shape, has no Python call of its own to time. Nor has
 * one inside a C entry point that only sometimes waits. */
static void wait_begin(struct wait *wait, bool on_everything) {
    const struct call *call = &this_call;
    bool in_blocking = is_inside(call, CAT_BLOCKING);
    bool in_operator = this_running.id && !is_inside(call, CAT_CUSTOM);
    bool in_dispatch = call->category == CAT_DISPATCH || call->category == CAT_KVSTORE;
    bool in_entry_point = call->category == CAT_OWNER && call->name;
    wait->is_recorded =
        current_mode() && !in_operator && (in_blocking || in_dispatch || in_entry_point);
    wait->is_implicit = wait->is_recorded && !in_blocking;
    if (wait->is_implicit)
        call_begin(&wait->call, &(struct call_request){
                                    .category = CAT_BLOCKING,
                                    .name = in_dispatch ? text_fixed("implicit_wait") : call->name,
                                    .src = call->origin.src});
    if (wait->is_recorded)
        rings_emit(&(struct record){.kind = REC_WAIT_BEGIN, .value = on_everything}, NULL);
}

static void wait_end(const struct wait *wait) {
    if (wait->is_recorded) rings_emit(&(struct record){.kind = REC_WAIT_END}, NULL);
    if (wait->is_implicit) call_end(&wait->call, 0, 0);
}

static void wait_for_var(void *engine, void *variable) {
    __attribute__((cleanup(wait_end))) struct wait wait;
    wait_begin(&wait, false);
    original.wait_for_var(engine, variable);
}

static void wait_for_all(void *engine) {
    __attribute__((cleanup(wait_end))) struct wait wait;
    wait_begin(&wait, true);
    original.wait_for_all(engine);
}

static bool patch(void **vtable) {
    /* Outer calls first, so that a thread that is pushing meanwhile is never wrapped twice. */
    const struct {
        enum engine_slot slot;
        void *replacement, **original;
    } hooks[] = {
        {SLOT_PUSH_SYNC, (void *)push_sync, ADDRESS_OF(original.push_sync)},
        {SLOT_PUSH_ASYNC, (void *)push_async, ADDRESS_OF(original.push_async)},
        {SLOT_NEW_OPERATOR, (void *)new_operator, ADDRESS_OF(original.new_operator)},
        {SLOT_PUSH, (void *)push, ADDRESS_OF(original.push)},
        {SLOT_WAIT_FOR_VAR, (void *)wait_for_var, ADDRESS_OF(original.wait_for_var)},
        {SLOT_WAIT_FOR_ALL, (void *)wait_for_all, ADDRESS_OF(original.wait_for_all)},
    };
    enum { COUNT = sizeof hooks / sizeof *hooks };
    for (size_t i = 0; i < COUNT; i++) *hooks[i].original = vtable[hooks[i].slot];
    for (size_t i = 0; i < COUNT; i++) {
        if (library_write(&vtable[hooks[i].slot], hooks[i].replacement)) continue;
        while (i--) library_write(&vtable[hooks[i].slot], *hooks[i].original);
        return false;
    }
    return true;
}

static bool looks_like_an_engine(void **vtable) {
    if (!library_contains(vtable) || !library_contains(vtable + ENGINE_SLOTS)) return false;
    for (size_t slot = 0; slot < ENGINE_SLOTS; slot++)
        if (!library_contains(vtable[slot])) return false;
    return true;
}

/* Creating the engine any earlier would ignore a MXNET_ENGINE_TYPE set after the import. */
static void *get_engine(void) {
    static atomic_bool begun;
    void *engine = original.get();
    if (atomic_exchange(&begun, true)) return engine;
    void **vtable = *(void ***)engine;
    is_attached =
        looks_like_an_engine(vtable) && convention_detect(engine, closure_receive) && patch(vtable);
    library_redirect(ENGINE_GET, DIRECT_CALLS, (void *)original.get, NULL);
    if (!is_attached) refuse();
    return engine;
}

bool engine_hook(void (*on_refusal)(void)) {
    refuse = on_refusal;
    return library_redirect(ENGINE_GET, DIRECT_CALLS, (void *)get_engine, ADDRESS_OF(original.get));
}

bool mxp_is_attached(void) {
    return is_attached;
}
