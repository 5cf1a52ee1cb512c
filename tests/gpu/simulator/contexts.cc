#include "contexts.h"

#include "calls.h"
#include "settings.h"

struct Context {};

static Context primary_contexts[MAX_GPUS];
// Not a vector: the main thread's would be destroyed before the exit handlers run.
constexpr int MAX_CONTEXT_DEPTH = 32;
static thread_local Context *context_stack[MAX_CONTEXT_DEPTH];
static thread_local int context_depth;

Context *primary_context(int device) {
    return &primary_contexts[device];
}

Context *current_context() {
    return context_depth ? context_stack[context_depth - 1] : nullptr;
}

int current_device() {
    return context_depth ? current_context() - primary_contexts : 0;
}

void push_context(Context *context) {
    if (context < primary_contexts || context >= primary_contexts + settings().gpus)
        misuse("the context was never created");
    if (context_depth == MAX_CONTEXT_DEPTH) misuse("contexts are pushed and never popped");
    context_stack[context_depth++] = context;
}

Context *pop_context() {
    return context_depth ? context_stack[--context_depth] : nullptr;
}

void set_context(Context *context) {
    pop_context();
    if (context) push_context(context);
}
