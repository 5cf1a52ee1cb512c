// libcudart's choice of a device, and its description. The figures are a V100's.
#include <cstddef>
#include <cstring>

#include "calls.h"
#include "contexts.h"
#include "settings.h"

// cudaDeviceProp as CUDA 11.2 lays it out.
struct DeviceProperties {
    char name[256] = {};
    char identifiers[32] = {};
    size_t memory_bytes = settings().memory_bytes;
    size_t shared_bytes_per_block = 48 << 10;
    int registers_per_block = 65536;
    int warp_size = 32;
    size_t max_pitch = INT32_MAX;
    int threads_per_block = 1024;
    int max_block[3] = {1024, 1024, 64};
    int max_grid[3] = {INT32_MAX, 65535, 65535};
    int clock_khz = 1530000;
    size_t constant_bytes = 64 << 10;
    int major = 7, minor = 0;
    char textures_and_overlap[20] = {};
    int multiprocessors = 80;
    char rest[336] = {};
};
static_assert(offsetof(DeviceProperties, multiprocessors) == 388);
static_assert(sizeof(DeviceProperties) == 728);

// The start of cudaFuncAttributes.
struct KernelProperties {
    size_t shared_bytes = 0, constant_bytes = 0, local_bytes = 0;
    int threads_per_block = 1024, registers = 32, ptx_version = 70, binary_version = 70;
};

API int cudaDriverGetVersion(int *version) {
    *version = 11020;
    return SUCCESS;
}

API int cudaGetDeviceCount(int *count) {
    RUNTIME_CALL(NEEDS_INIT);
    *count = settings().gpus;
    return SUCCESS;
}

API int cudaGetDevice(int *device) {
    RUNTIME_CALL(NEEDS_INIT);
    *device = current_device();
    return SUCCESS;
}

API int cudaSetDevice(int device) {
    RUNTIME_CALL(NEEDS_INIT);
    if (!is_device(device)) return INVALID_DEVICE;
    set_context(primary_context(device));
    return SUCCESS;
}

API int cudaGetDeviceProperties(DeviceProperties *properties, int device) {
    RUNTIME_CALL(NEEDS_INIT);
    if (!is_device(device)) return INVALID_DEVICE;
    *properties = {};
    strcpy(properties->name, DEVICE_NAME);
    return SUCCESS;
}

API int cudaDeviceGetAttribute(int *value, int attribute, int device) {
    RUNTIME_CALL(NEEDS_INIT);
    if (!is_device(device)) return INVALID_DEVICE;
    const DeviceProperties properties;
    const int known[][2] = {
        {1, properties.threads_per_block},
        {5, properties.max_grid[0]},
        {6, properties.max_grid[1]},
        {7, properties.max_grid[2]},
        {8, int(properties.shared_bytes_per_block)},
        {10, properties.warp_size},
        {16, properties.multiprocessors},
        {39, 2048}, // threads for each multiprocessor
        {75, properties.major},
        {76, properties.minor},
        {81, 96 << 10}, // shared bytes for each multiprocessor
        {95, 1},        // cooperative launches
    };
    for (auto [number, answer] : known) {
        if (number != attribute) continue;
        *value = answer;
        return SUCCESS;
    }
    misuse("the attribute is not simulated");
}

API int cudaDeviceCanAccessPeer(int *can, int device, int peer) {
    RUNTIME_CALL(NEEDS_INIT);
    *can = device != peer;
    return SUCCESS;
}

// All links are alike.
API int cudaDeviceGetP2PAttribute(int *value) {
    RUNTIME_CALL(NEEDS_INIT);
    *value = 1;
    return SUCCESS;
}

API int cudaFuncGetAttributes(KernelProperties *properties) {
    RUNTIME_CALL(NEEDS_CONTEXT);
    *properties = {};
    return SUCCESS;
}

API int cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks) {
    RUNTIME_CALL(NEEDS_CONTEXT);
    *blocks = 2;
    return SUCCESS;
}
