#include "tap/nodes.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/texts.h"
#include "base/thread_local.h"
#include "record/calls.h"
#include "record/rings.h"
#include "tap/closure.h"
#include "tap/invoke.h"
#include "tap/layers.h"
#include "tap/library.h"
#include "tap/observations.h"
#include "tap/signature.h"
#include "vendor/vendor.h"

/* Eager operators, and the nodes of a hybridized graph or a backward pass, pass through
 * Imperative::InvokeOp just before their push. */

static void *original_invoke;
static void (*original_record)(struct mx_imperative *imperative, void *attrs, const void *inputs,
                               const void *outputs, void *const *state, void *saved_inputs,
                               void *saved_outputs);
static void (*original_backward)(void *cached_op, bool retain_graph, void *const *state,
                                 const void *inputs, const void *requests, const void *outputs);

static _Thread_local const struct node *this_node;
static _Thread_local uint32_t last_node_layer;

struct outer_node {
    const struct node *node;
    uint32_t layer, graph;
};

static struct outer_node enter_node(void) {
    return (struct outer_node){this_node, this_call.origin.layer, this_call.graph};
}

static void leave_node(const struct outer_node *outer) {
    last_node_layer = this_call.origin.layer;
    this_node = outer->node;
    this_call.origin.layer = outer->layer;
    this_call.graph = outer->graph;
}

static void invoke(void *result, INVOKE_PARAMETERS) {
    if (!current_mode()) {
        invoke_call(original_invoke, result, INVOKE_ARGUMENTS);
        return;
    }
    __attribute__((cleanup(leave_node))) struct outer_node outer = enter_node();
    struct call *call = ADDRESS_OF_LOCAL(this_call);
    uint32_t layer =
        call->flags & FLAG_GRAPH ? layers_find(call->graph, attrs->name, call->flags) : 0;
    if (layer) call->origin.layer = layer;
    const struct node node = {attrs, inputs, outputs, requests, true, mode == DISPATCH_COMPUTE_EX,
                              NULL};
    this_node = &node;
    invoke_call(original_invoke, result, INVOKE_ARGUMENTS);
}

/* A registered operator and its name last for ever, so its address stands for the name. */
static uint32_t name_of(const struct mx_op *op) {
    static _Atomic uint64_t known[256]; /* the address, without its three zeros, and the text id */
    uint64_t key = (uintptr_t)op / sizeof(void *);
    _Atomic uint64_t *slot = &known[hash_word(key) % (sizeof known / sizeof *known)];
    uint64_t entry = atomic_load_explicit(slot, memory_order_relaxed);
    if (entry >> TEXT_ID_BITS == key) return entry % MAX_TEXTS;
    uint32_t name = text_intern(TEXT_OPERATOR, op->name);
    atomic_store_explicit(slot, key << TEXT_ID_BITS | name, memory_order_relaxed);
    return name;
}

uint32_t nodes_name_for_push(const char *name) {
    const struct mx_op *op = this_node ? this_node->attrs->op : NULL;
    return op && name == op->name ? name_of(op) : text_intern(TEXT_OPERATOR, name);
}

size_t nodes_signature_for_push(const char *name, uint64_t *words) {
    const struct node *node = this_node;
    if (!name || !node || !node->attrs->op) return 0;
    const char *invoked = node->attrs->op->name;
    /* `_copyto` queues one of the engine's copies, which is also how `astype` converts. */
    bool is_copy = name != invoked && strncmp(name, "Copy", 4) == 0 && !strcmp(invoked, "_copyto");
    return name == invoked || is_copy ? signature_write(node, words) : 0;
}

const struct mx_ndarray *nodes_first_output(void) {
    return vector_size(this_node->outputs) ? this_node->outputs->begin[0] : NULL;
}

static uint64_t node_count(const struct mx_imperative *imperative) {
    return __atomic_load_n(&imperative->node_count, __ATOMIC_RELAXED);
}

static void record(struct mx_imperative *imperative, void *attrs, const void *inputs,
                   const void *outputs, void *const *state, void *saved_inputs,
                   void *saved_outputs) {
    const struct call *call = &this_call;
    if (*state) layers_note_state(*state, call->origin.layer);
    uint64_t number = node_count(imperative);
    original_record(imperative, attrs, inputs, outputs, state, saved_inputs, saved_outputs);
    /* If another thread recorded meanwhile, it is unknown which number is ours. */
    if (current_mode() && node_count(imperative) == number + 1)
        layers_note_recorded(number,
                             call->flags & FLAG_GRAPH ? last_node_layer : call->origin.layer);
}

static void backward(void *cached_op, bool retain_graph, void *const *state, const void *inputs,
                     const void *requests, const void *outputs) {
    __attribute__((cleanup(leave_node))) struct outer_node outer = enter_node();
    uint32_t graph = layers_find_state(*state);
    if (graph) this_call.graph = this_call.origin.layer = graph;
    original_backward(cached_op, retain_graph, state, inputs, requests, outputs);
}

uint64_t mxp_node_count(void) {
    struct mx_imperative *(*get)(void);
    *ADDRESS_OF(get) = library_symbol("_ZN5mxnet10Imperative3GetEv");
    return get ? node_count(get()) : 0;
}

uint32_t nodes_hook_imperative(void) {
    if (!library_redirect("_ZN5mxnet10Imperative8InvokeOpERKNS_7ContextERKN4nnvm9NodeAttrsERKSt6vec"
                          "torIPNS_7NDArrayESaISA_EESE_RKS8_INS_9OpReqTypeESaISF_EENS_12DispatchMod"
                          "eENS_10OpStatePtrE",
                          DIRECT_CALLS, invoke_replacement(invoke), &original_invoke))
        return 0;
    bool sees_backward =
        library_redirect("_ZN5mxnet10Imperative8RecordOpEON4nnvm9NodeAttrsERKSt6vectorIPNS_7NDArray"
                         "ESaIS6_EESA_RKNS_10OpStatePtrEPS4_IbSaIbEESG_",
                         DIRECT_CALLS, (void *)record, ADDRESS_OF(original_record)) &&
        library_redirect("_ZN5mxnet8CachedOp8BackwardEbRKNS_10OpStatePtrERKSt6vectorIPNS_7NDArrayES"
                         "aIS6_EERKS4_INS_9OpReqTypeESaISB_EESA_",
                         VIRTUAL_CALLS_TOO, (void *)backward, ADDRESS_OF(original_backward));
    return HOOK_NODES | (sees_backward ? HOOK_BACKWARD : 0);
}

/* The nodes of a long-lived operator run through OpExecutor::Run, in the order of its name. */

typedef void executor_run(struct mx_executor *executor, struct mx_run_context run, bool is_gpu);

/* The odd kinds are those that take NDArrays, and so sparse ones too. */
enum { EXECUTOR_KINDS = 4, EXECUTOR_RUN_SLOT = 3 };
static executor_run *original_runs[EXECUTOR_KINDS];
bool nodes_are_timed;

static bool is_mapped(const void *address) {
    uintptr_t page_size = (uintptr_t)sysconf(_SC_PAGESIZE);
    return address && msync((void *)((uintptr_t)address & -page_size), 1, MS_ASYNC) == 0;
}

static bool is_registered(const struct mx_op *op) {
    int (*find)(const char *name, const struct mx_op **handle);
    *ADDRESS_OF(find) = library_symbol("NNGetOpHandle");
    const struct mx_op *found = NULL;
    return find && is_mapped(op) && is_mapped(op->name) && find(op->name, &found) == 0 &&
           found == op;
}

/* An offset is trusted once it has led to a registered operator. */
static const struct mx_node_attrs *executor_attrs(size_t kind, const struct mx_executor *executor) {
    static _Atomic enum { UNCHECKED, RIGHT, WRONG } offset_is[EXECUTOR_KINDS];
    uint32_t offset = mxnet_layout.node_offsets[kind];
    const struct mx_node_attrs *attrs = (const void *)((const char *)executor + offset);
    if (offset_is[kind] == UNCHECKED)
        offset_is[kind] =
            offset && is_mapped(&attrs->name) && is_registered(attrs->op) && is_mapped(attrs->name)
                ? RIGHT
                : WRONG;
    return offset_is[kind] == RIGHT ? attrs : NULL;
}

/* 1.6 gives the segments of a static graph no name, so there the executor must tell. So it must
 * where a CUDA graph has taken the place of some nodes. */
static struct segment_node *next_node(struct running *running, const struct mx_node_attrs *attrs,
                                      struct segment_node *unlisted) {
    const struct segment *segment = running->segment;
    if (segment->node_count && !running->has_cuda_graph)
        return &segment->nodes[running->next_node++];
    unlisted->operator_name =
        attrs ? name_of(attrs->op) : text_intern(TEXT_OPERATOR, "(stateful operator)");
    return unlisted;
}

static uint32_t layer_of(struct segment_node *node, const struct running *running,
                         const struct mx_node_attrs *attrs) {
    if (node->layer && node->graph == running->graph && node->flags == running->flags)
        return node->layer;
    const char *name = node->node_name || !attrs ? node->node_name : attrs->name;
    node->graph = running->graph;
    node->flags = running->flags;
    return node->layer = name ? layers_find(running->graph, name, running->flags) : 0;
}

/* After an exception the node stays open, so that the operator's error lands on it. */
void nodes_close(struct open_node *open) {
    if (open->has_span && open->returned)
        rings_emit(&(struct record){.kind = REC_NODE_END,
                                    .count = observations_take(),
                                    .value = timing_ticket(&open->timing)},
                   NULL);
    if (open->timing.stream) timing_leave(&open->timing, open->returned);
    if (open->has_span && vendor_active) vendor_pop();
    this_running.segment = open->segment;
}

static struct open_node open_node(struct running *running, uint32_t name) {
    struct open_node open = {running->segment, .has_span = running->flags & FLAG_SEGMENT};
    running->segment = NULL; /* a node may run executors of its own */
    if (open.has_span && vendor_active) vendor_push(name, mxp_text(name));
    if (open.has_span && running->timing.stream) open.timing = timing_enter_inner();
    return open;
}

struct open_node nodes_open_cuda_graph(void) {
    struct running *running = &this_running;
    if (!running->segment) return (struct open_node){0};
    struct record record = {
        .kind = REC_NODE_BEGIN, .id = running->id, .name = text_fixed("CUDA graph")};
    running->has_cuda_graph = true;
    rings_emit(&record, NULL);
    return open_node(running, record.name);
}

/* Not inlined, so that the words are off the stack while the node runs. */
__attribute__((noinline)) static void emit_node(struct record *record, const struct node *node) {
    uint64_t signature[MAX_SIGNATURE_WORDS];
    record->words = (uint16_t)signature_write(node, signature);
    rings_emit(record, signature);
}

static void run_node(size_t kind, struct mx_executor *executor, const struct mx_run_context *run,
                     bool is_gpu) {
    struct running *running = ADDRESS_OF_LOCAL(this_running);
    const struct segment *segment = running->segment;
    executor_run *original = original_runs[kind];
    bool is_captured = segment && running->timing.stream && timing_is_capturing();
    if (!segment || is_captured ||
        (segment->node_count && running->next_node >= segment->node_count)) {
        original(executor, *run, is_gpu);
        return;
    }
    const struct mx_node_attrs *attrs = executor_attrs(kind, executor);
    struct segment_node unlisted = {0}, *node = next_node(running, attrs, &unlisted);
    struct record record = {.kind = REC_NODE_BEGIN, .id = running->id, .name = node->operator_name};
    record.origin.layer = layer_of(node, running, attrs);

    emit_node(&record, &(struct node){attrs, &executor->inputs, &executor->outputs,
                                      &executor->requests, .takes_sparse = kind % 2,
                                      .kept = node == &unlisted ? NULL : &node->attributes});
    __attribute__((cleanup(nodes_close))) struct open_node open = open_node(running, record.name);
    original(executor, *run, is_gpu);
    open.returned = true;
}

#define RUN_HOOK(kind)                                                                             \
    static void run_##kind(struct mx_executor *executor, struct mx_run_context run, bool is_gpu) { \
        run_node(kind, executor, &run, is_gpu);                                                    \
    }
RUN_HOOK(0)
RUN_HOOK(1)
RUN_HOOK(2)
RUN_HOOK(3)

static bool hook_executor(const char *class_name, executor_run *hook, executor_run **original) {
    char symbol[128] = "_ZN5mxnet4exec";
    strcat(strcat(symbol, class_name), "3RunENS_10RunContextEb");
    if (library_symbol(symbol))
        return library_redirect(symbol, VIRTUAL_CALLS_TOO, (void *)hook, (void **)original);
    strcat(strcat(strcpy(symbol, "N5mxnet4exec"), class_name), "E");
    void **vtable = library_find_vtable(symbol);
    if (!vtable || !library_contains(vtable[EXECUTOR_RUN_SLOT])) return false;
    *(void **)original = vtable[EXECUTOR_RUN_SLOT];
    return library_write(&vtable[EXECUTOR_RUN_SLOT], (void *)hook);
}

uint32_t nodes_hook_executors(void) {
    static const char *const classes[EXECUTOR_KINDS] = {
        "16FComputeExecutor", "18FComputeExExecutor", "23StatefulComputeExecutor",
        "25StatefulComputeExExecutor"};
    executor_run *const hooks[EXECUTOR_KINDS] = {run_0, run_1, run_2, run_3};
    for (size_t kind = 0; kind < EXECUTOR_KINDS; kind++) {
        if (hook_executor(classes[kind], hooks[kind], &original_runs[kind])) continue;
        /* Nodes are named by their order, so missing one kind would misname the others. */
        while (kind--) {
            executor_run *unused;
            hook_executor(classes[kind], original_runs[kind], &unused);
        }
        return 0;
    }
    nodes_are_timed = true;
    return HOOK_SEGMENTS;
}
