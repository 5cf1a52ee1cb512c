/* Unrelated operators share scratch space, and take turns through its variable. To the engine that
 * is a dependency; to the user, one operator queued behind another. */
#include "record/rings.h"
#include "tap/arrays.h"
#include "tap/closure.h"
#include "tap/hooks.h"
#include "tap/library.h"

/* Only 2.0 passes `name`. Elsewhere that register is passed on unread. */
static void *(*original_get)(const struct mx_resource *resource, size_t size, const void *name);

_Thread_local bool is_getting_scratch;

static void end_getting(const bool *before) {
    is_getting_scratch = *before;
}

static void *get_space(const struct mx_resource *resource, size_t size, const void *name) {
    if (this_running.id)
        rings_emit(&(struct record){.kind = REC_SCRATCH, .id = (uintptr_t)resource->variable},
                   NULL);
    __attribute__((cleanup(end_getting))) bool before = is_getting_scratch;
    is_getting_scratch = true;
    return original_get(resource, size, name);
}

/* oneDNN's. */
static void *(*original_get_on_host)(const struct mx_resource *resource, size_t size);

static void *get_host_space(const struct mx_resource *resource, size_t size) {
    __attribute__((cleanup(end_getting))) bool before = is_getting_scratch;
    is_getting_scratch = true;
    return original_get_on_host(resource, size);
}

bool scratch_hook(void) {
    library_redirect("_ZNK5mxnet8Resource23get_host_space_internalEm", DIRECT_CALLS,
                     (void *)get_host_space, ADDRESS_OF(original_get_on_host));
    static const char *const symbols[] = {
        "_ZNK5mxnet8Resource18get_space_internalEm",
        "_ZNK5mxnet8Resource18get_space_internalEmRKSs",
        "_ZNK5mxnet8Resource18get_space_internalEmRKNSt7__cxx1112basic_stringIcSt11char_"
        "traitsIcESaIcEEE",
    };
    for (size_t i = 0; i < sizeof symbols / sizeof *symbols; i++)
        if (library_redirect(symbols[i], DIRECT_CALLS, (void *)get_space, ADDRESS_OF(original_get)))
            return true;
    return false;
}
