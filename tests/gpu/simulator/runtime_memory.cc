// libcudart's memory. It is host memory, which costs nothing while its pages are untouched.
#include <cstring>
#include <map>
#include <sys/mman.h>

#include "clock.h"
#include "contexts.h"
#include "log.h"
#include "settings.h"
#include "streams.h"

// Where an address is, if not on a device, whose number stands for it.
constexpr int PINNED = -1, PAGEABLE = -2;
// Small copies carry shapes and scalars that MXNet reads back. Larger ones only take time.
constexpr size_t MOST_BYTES_WRITTEN = 64 << 10;
// How much faster a device's own memory is than its links.
constexpr double ON_DEVICE_SPEEDUP = 50;

struct Block {
    int place;
    size_t bytes;
};

static auto &blocks = *new std::map<const char *, Block>;
static size_t allocated_bytes[MAX_GPUS];

static Status allocate(char **address, size_t bytes, int place) {
    *address = nullptr;
    if (!bytes) return SUCCESS;
    Lock lock;
    if (place != PINNED && bytes > settings().memory_bytes - allocated_bytes[place])
        return OUT_OF_MEMORY;
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void *mapping = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (mapping == MAP_FAILED) return OUT_OF_MEMORY;
    // Else a small copy could make a whole huge page resident.
    madvise(mapping, bytes, MADV_NOHUGEPAGE);
    *address = static_cast<char *>(mapping);
    blocks[*address] = {place, bytes};
    if (place != PINNED) log_allocated(place, allocated_bytes[place] += bytes);
    return SUCCESS;
}

static Status release(char *address) {
    if (!address) return SUCCESS;
    Lock lock;
    auto entry = blocks.extract(address);
    if (!entry) return INVALID_VALUE;
    const Block &block = entry.mapped();
    if (block.place != PINNED) allocated_bytes[block.place] -= block.bytes;
    munmap(address, block.bytes);
    return SUCCESS;
}

static int place_of(const char *address) {
    Lock lock;
    auto next = blocks.upper_bound(address);
    if (next == blocks.begin()) return PAGEABLE;
    const auto &[start, block] = *--next;
    return address < start + block.bytes ? block.place : PAGEABLE;
}

API int cudaMalloc(char **address, size_t bytes) {
    RUNTIME_CALL(NEEDS_CONTEXT);
    return allocate(address, bytes, current_device());
}

API int cudaMallocPitch(char **address, size_t *pitch, size_t width, size_t height) {
    *pitch = width;
    return cudaMalloc(address, width * height);
}

API int cudaHostAlloc(char **address, size_t bytes) {
    RUNTIME_CALL(NEEDS_CONTEXT);
    return allocate(address, bytes, PINNED);
}

// Like the real call, it waits for the device.
API int cudaFree(char *address) {
    RUNTIME_CALL(NEEDS_CONTEXT);
    if (int place = place_of(address); is_device(place)) wait_for_device(place);
    return release(address);
}

API int cudaFreeHost(char *address) {
    RUNTIME_CALL(NEEDS_CONTEXT);
    return release(address);
}

API int cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes) {
    RUNTIME_CALL(NEEDS_CONTEXT);
    Lock lock;
    *total_bytes = settings().memory_bytes;
    *free_bytes = *total_bytes - allocated_bytes[current_device()];
    return SUCCESS;
}

static Work copy_between(int to, int from, size_t bytes) {
    if (!is_device(to)) return transfer("copy_to_host", COPY_TO_HOST, bytes);
    if (!is_device(from)) return transfer("copy_to_device", COPY_TO_DEVICE, bytes);
    if (to != from) return transfer("copy_to_peer", COPY_TO_PEER, bytes);
    return transfer("copy_on_device", COMPUTE, bytes / ON_DEVICE_SPEEDUP);
}

// The addresses give the direction, so the caller's word for it is not read.
API int cudaMemcpy2DAsync(char *target, size_t target_pitch, const char *source,
                          size_t source_pitch, size_t width, size_t height, int,
                          StreamHandle stream) {
    RUNTIME_CALL(NEEDS_CONTEXT);
    size_t bytes = width * height;
    if (!bytes) return SUCCESS;
    int to = place_of(target), from = place_of(source);
    bool within_host = !is_device(to) && !is_device(from);
    if (within_host || bytes <= MOST_BYTES_WRITTEN)
        for (size_t row = 0; row < height; row++)
            memmove(target + row * target_pitch, source + row * source_pitch, width);
    if (within_host) return SUCCESS;
    int64_t end = launch(stream, copy_between(to, from, bytes));
    if (to == PAGEABLE || from == PAGEABLE) sleep_until(end);
    return SUCCESS;
}

API int cudaMemcpyAsync(char *target, const char *source, size_t bytes, int, StreamHandle stream) {
    return cudaMemcpy2DAsync(target, bytes, source, bytes, bytes, 1, 0, stream);
}

API int cudaMemcpyPeerAsync(char *target, int, const char *source, int, size_t bytes,
                            StreamHandle stream) {
    return cudaMemcpyAsync(target, source, bytes, 0, stream);
}

API int cudaMemcpy(char *target, const char *source, size_t bytes) {
    int status = cudaMemcpyAsync(target, source, bytes, 0, 0);
    return status ? status : wait_for_stream(0);
}

API int cudaMemsetAsync(char *target, int value, size_t bytes, StreamHandle stream) {
    RUNTIME_CALL(NEEDS_CONTEXT);
    if (bytes <= MOST_BYTES_WRITTEN) memset(target, value, bytes);
    launch(stream, small_kernel("memset"));
    return SUCCESS;
}
