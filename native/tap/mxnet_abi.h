/* MXNet's C++ types as they lie in memory on x86-64 and AArch64, for 1.6 to 2.0.
 * What differs between versions comes from Python, in `mxnet_layout`. */
#ifndef MXPROF_MXNET_ABI_H
#define MXPROF_MXNET_ABI_H

#include <string.h>

#include "api.h"

extern struct mxp_layout mxnet_layout;

struct mx_context {
    int32_t type, id;
};

struct mx_run_context {
    struct mx_context context;
    void *const *stream; /* on a GPU, its first member is the CUstream. It may be NULL */
    void *rest[2];
};

/* CallbackOnComplete and CallbackOnStart. `error` is a dmlc::Error, or NULL. */
struct mx_callback {
    void (*call)(void *engine, void *parameter, const void *error);
    void *engine, *parameter;
};

/* std::vector, of pointers unless it says otherwise. */
struct mx_vector {
    void **begin, **end, **end_of_storage;
};

static inline size_t vector_size(const struct mx_vector *vector) {
    return (size_t)(vector->end - vector->begin);
}

/* libstdc++'s std::function. Its bytes can be moved. */
struct mx_function {
    void *storage[2];
    bool (*manager)(struct mx_function *to, const struct mx_function *from, int operation);
    void (*invoker)(void);
};

enum { MANAGER_CLONE = 2, MANAGER_DESTROY = 3 };

/* What NewOperator returns, in both engines. `name` is a std::string after 1.6, or may be NULL. */
struct mx_engine_operator {
    struct mx_function function;
    struct mx_vector reads, writes;
    int property;
    const char *name;
};

/* Both std::string ABIs begin with a pointer to the characters. */
struct mx_op {
    const char *name;
};

/* After the pointer to an operator's name comes its length, or in the old ABI the next string. */
static inline size_t mx_string_size(const struct mx_op *op) {
    return ((const uintptr_t *)op)[1] < 4096 ? 32 : 8;
}

/* The dictionary follows the name. */
struct mx_node_attrs {
    const struct mx_op *op;
    const char *name;
};

/* std::unordered_map of strings. The value follows the key. */
struct mx_entry {
    const struct mx_entry *next;
    const char *key;
};

struct mx_dictionary {
    void *buckets[2];
    const struct mx_entry *first;
    size_t count;
};

struct mx_requests {
    const int32_t *begin, *end;
};

enum { DISPATCH_COMPUTE_EX = 1 };

struct mx_ndarray {
    void *chunk[2];
    int32_t dimensions, heap_capacity;
    int64_t inline_shape[]; /* its length differs between versions, and the rest follows it */
};

struct mx_ndarray_rest {
    const int64_t *heap_shape;
    size_t byte_offset;
    int32_t dtype, is_reused, stype;
};

struct mx_executor {
    void *vtable;
    struct mx_vector inputs, outputs; /* of NDArrays */
    struct mx_requests requests;
};

struct mx_imperative {
    void *numpy_switches;
    uint64_t node_count;
};

struct mx_resource {
    int32_t type;
    const void *variable;
};

struct mx_storage_handle {
    void *address;
    size_t size;
    struct mx_context context;
};

enum { PROPERTY_ASYNC = 4, PROPERTY_DELETE_VARIABLE = 5 };

/* The engine's own operators, which do none of the program's work. The reader has a copy. */
static inline bool is_bookkeeping(const char *name) {
    static const char *const names[] = {"",           "DeleteVariable",     "DeleteOperator",
                                        "WaitForVar", "CustomOperatorWait", "SetupExec",
                                        "Dummy_Wait"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (name[0] == names[i][0] && strcmp(name, names[i]) == 0) return true;
    return false;
}

enum engine_slot {
    SLOT_NEW_OPERATOR = 4,
    SLOT_PUSH = 6,
    SLOT_PUSH_ASYNC = 7,
    SLOT_WAIT_FOR_VAR = 9,
    SLOT_WAIT_FOR_ALL = 10,
    SLOT_PUSH_SYNC = 14,
    ENGINE_SLOTS = 17
};

typedef void *engine_new_operator(void *engine, struct mx_function *function,
                                  const struct mx_vector *reads, const struct mx_vector *writes,
                                  int property, const char *name, bool wait);
typedef void engine_push(void *engine, void *operator_handle, struct mx_context context,
                         int priority, bool profiling);
typedef void engine_push_async(void *engine, struct mx_function *function,
                               struct mx_context context, const struct mx_vector *reads,
                               const struct mx_vector *writes, int property, int priority,
                               const char *name, bool wait);
typedef void engine_push_sync(void *engine, struct mx_function *function, struct mx_context context,
                              const struct mx_vector *reads, const struct mx_vector *writes,
                              int property, int priority, const char *name);

#endif
