/* Allocations. They are followed even while nothing is recorded, so that live bytes are right
 * when recording starts late. */
#include <pthread.h>

#include "record/calls.h"
#include "record/rings.h"
#include "tap/arrays.h"
#include "tap/hooks.h"
#include "tap/library.h"
#include "tap/mxnet_abi.h"

typedef void storage_observer(void *self, const struct mx_storage_handle *handle);
static storage_observer *original_on_alloc, *original_on_free;

static void note(enum record_kind kind, const struct mx_storage_handle *handle) {
    if (!handle->address || !handle->size) return;
    rings_emit(&(struct record){.kind = (uint8_t)kind,
                                .id = (uintptr_t)handle->address,
                                .value = kind == REC_ALLOC ? handle->size : deleted_variable,
                                .detail = is_getting_scratch,
                                .device = device_pack(handle->context.type, handle->context.id),
                                .origin = call_origin(&this_call)},
               NULL);
}

static void on_alloc(void *self, const struct mx_storage_handle *handle) {
    original_on_alloc(self, handle);
    note(REC_ALLOC, handle);
}

static void on_free(void *self, const struct mx_storage_handle *handle) {
    note(REC_FREE, handle);
    original_on_free(self, handle);
}

static bool hook_observers(const char *alloc_symbol, const char *free_symbol) {
    return library_redirect(free_symbol, DIRECT_CALLS, (void *)on_free,
                            ADDRESS_OF(original_on_free)) &&
           library_redirect(alloc_symbol, DIRECT_CALLS, (void *)on_alloc,
                            ADDRESS_OF(original_on_alloc));
}

/* 1.6 hides those observers, so its Storage's virtual methods serve. They free by value. */
struct handle_1_6 {
    struct mx_storage_handle handle;
    int32_t shared_pid, shared_id;
};
enum { SLOT_ALLOC, SLOT_FREE = 2, SLOT_DIRECT_FREE };
static const char STORAGE_GET[] = "_ZN5mxnet7Storage3GetEv";
static void *(*original_get)(void);
static void (*original_free)(void *, struct handle_1_6);
static void (*original_direct_free)(void *, struct handle_1_6);

static void free_by_value(void *self, struct handle_1_6 handle) {
    note(REC_FREE, &handle.handle);
    original_free(self, handle);
}

static void direct_free_by_value(void *self, struct handle_1_6 handle) {
    note(REC_FREE, &handle.handle);
    original_direct_free(self, handle);
}

static void *get_storage(void) {
    static atomic_bool begun;
    void *storage = original_get();
    if (atomic_exchange(&begun, true)) return storage;
    void **vtable = *(void ***)storage;
    *ADDRESS_OF(original_on_alloc) = vtable[SLOT_ALLOC];
    *ADDRESS_OF(original_free) = vtable[SLOT_FREE];
    *ADDRESS_OF(original_direct_free) = vtable[SLOT_DIRECT_FREE];
    if (library_write(&vtable[SLOT_FREE], (void *)free_by_value) &&
        library_write(&vtable[SLOT_DIRECT_FREE], (void *)direct_free_by_value))
        library_write(&vtable[SLOT_ALLOC], (void *)on_alloc);
    library_redirect(STORAGE_GET, DIRECT_CALLS, (void *)original_get, NULL);
    return storage;
}

/* 2.0 keeps freed blocks in a pool, which gets its memory through these two methods. */
static int (*original_take)(const void *self, void **address, size_t size);
static void (*original_give_back)(const void *self, void *address);

static atomic_bool has_blocks, has_parents_blocks;

/* A forked child would know only a part of its pool. */
static void stop_in_child(void) {
    has_parents_blocks = has_blocks;
}

static void note_block(const void *address, size_t size) {
    has_blocks = true;
    if (address && !has_parents_blocks)
        rings_emit(&(struct record){.kind = REC_POOL, .id = (uintptr_t)address, .value = size},
                   NULL);
}

static int take_block(const void *self, void **address, size_t size) {
    int error = original_take(self, address, size);
    if (!error) note_block(*address, size);
    return error;
}

static void give_block_back(const void *self, void *address) {
    note_block(address, 0);
    original_give_back(self, address);
}

/* Only the virtual table may change. Callers run an inlined copy where it holds what they expect.
 */
static void hook_pool(void) {
    enum { SLOTS = 7 }; /* the two before the methods, two destructors, and three methods */
    void **vtable = library_symbol("_ZTVN5mxnet7storage16ContextHelperCPUE"), **take = NULL,
         **give_back = NULL;
    *ADDRESS_OF(original_take) = library_symbol("_ZNK5mxnet7storage16ContextHelperCPU6MallocEPPvm");
    *ADDRESS_OF(original_give_back) =
        library_symbol("_ZNK5mxnet7storage16ContextHelperCPU4FreeEPv");
    for (size_t slot = 2; vtable && slot < SLOTS; slot++) {
        if (vtable[slot] == (void *)original_take) take = &vtable[slot];
        if (vtable[slot] == (void *)original_give_back) give_back = &vtable[slot];
    }
    if (take && give_back && !pthread_atfork(NULL, NULL, stop_in_child) &&
        library_write(give_back, (void *)give_block_back))
        library_write(take, (void *)take_block);
}

bool storage_hook(void) {
    hook_pool();
    gpu_pools_hook();
    if (mxnet_layout.hidden_storage)
        return library_redirect(STORAGE_GET, DIRECT_CALLS, (void *)get_storage,
                                ADDRESS_OF(original_get));
    return hook_observers(
               "_ZN5mxnet7storage21DeviceStorageProfiler7OnAllocERKNS_7Storage6HandleE",
               "_ZN5mxnet7storage21DeviceStorageProfiler6OnFreeERKNS_7Storage6HandleE") ||
           hook_observers("_ZN5mxnet8profiler21DeviceStorageProfiler7OnAllocERKNS_7Storage6HandleE",
                          "_ZN5mxnet8profiler21DeviceStorageProfiler6OnFreeERKNS_7Storage6HandleE");
}
