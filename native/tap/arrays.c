#include "tap/arrays.h"

#include "record/calls.h"
#include "record/rings.h"
#include "tap/library.h"

/* The variable follows the storage handles, whose size differs between builds. Every chunk is
 * longer than this. */
enum { FIRST_WORD = 4, LAST_WORD = 20 };

_Thread_local uintptr_t deleted_variable;
static _Atomic size_t variable_word;
static int (*original_free)(const struct mx_ndarray *array);

void arrays_find_variable(const struct mx_ndarray *output, const struct mx_vector *writes) {
    if (atomic_load_explicit(&variable_word, memory_order_relaxed)) return;
    void *const *chunk = output && vector_size(writes) == 1 ? output->chunk[0] : NULL;
    for (size_t word = FIRST_WORD; chunk && word <= LAST_WORD; word++)
        if (chunk[word] == writes->begin[0]) {
            variable_word = word;
            return;
        }
}

static int free_array(const struct mx_ndarray *array) {
    size_t word = atomic_load_explicit(&variable_word, memory_order_relaxed);
    const uintptr_t *chunk = array && word && current_mode() & MODE_MEMORY ? array->chunk[0] : NULL;
    if (chunk) rings_emit(&(struct record){.kind = REC_DROP, .id = chunk[word]}, NULL);
    return original_free(array);
}

void *mxp_array_freer(void) {
    *ADDRESS_OF(original_free) = library_symbol("MXNDArrayFree");
    return original_free ? (void *)free_array : NULL;
}
