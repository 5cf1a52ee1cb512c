/* An NVTX tool, built on NVIDIA's own headers, that logs the ranges it receives. */
#define _GNU_SOURCE
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include "collector_log.h"

static nvtxDomainHandle_t create_domain(const char *name) {
    return (nvtxDomainHandle_t)strdup(name);
}

static int push(nvtxDomainHandle_t domain, const nvtxEventAttributes_t *range) {
    assert(range->version == NVTX_VERSION && range->size == NVTX_EVENT_ATTRIB_STRUCT_SIZE);
    assert(range->colorType == NVTX_COLOR_UNKNOWN && range->payloadType == NVTX_PAYLOAD_UNKNOWN);
    assert(range->messageType == NVTX_MESSAGE_TYPE_ASCII);
    log_call("nvtx", "begin", (const char *)domain, range->message.ascii);
    return NVTX_NO_PUSH_POP_TRACKING;
}

static int pop(nvtxDomainHandle_t domain) {
    log_call("nvtx", "end", (const char *)domain, "");
    return NVTX_NO_PUSH_POP_TRACKING;
}

/* A real tool may write to any slot of any module. */
static NvtxFunctionTable clear_module(const NvtxExportTableCallbacks *callbacks,
                                      NvtxCallbackModule module, unsigned expected_size) {
    NvtxFunctionTable table = NULL;
    unsigned size = 0;
    int found = callbacks->GetModuleFunctionTable(module, &table, &size);
    assert(found && size == expected_size && !table[0] && !table[size]);
    for (unsigned slot = 1; slot < size; slot++) *table[slot] = NULL;
    return table;
}

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_export) {
    const NvtxExportTableVersionInfo *version = get_export(NVTX_ETID_VERSIONINFO);
    const NvtxExportTableCallbacks *callbacks = get_export(NVTX_ETID_CALLBACKS);
    assert(version->struct_size == sizeof *version && version->version == NVTX_VERSION);
    assert(callbacks->struct_size == sizeof *callbacks && !get_export(NVTX_ETID_RESERVED0));
    version->SetInjectionNvtxVersion(NVTX_VERSION);
    if (behaves_as("declining")) return 0;

    clear_module(callbacks, NVTX_CB_MODULE_CORE, NVTX_CBID_CORE_SIZE);
    clear_module(callbacks, NVTX_CB_MODULE_CUDA, NVTX_CBID_CUDA_SIZE);
    clear_module(callbacks, NVTX_CB_MODULE_OPENCL, NVTX_CBID_OPENCL_SIZE);
    clear_module(callbacks, NVTX_CB_MODULE_CUDART, NVTX_CBID_CUDART_SIZE);
    clear_module(callbacks, NVTX_CB_MODULE_SYNC, NVTX_CBID_SYNC_SIZE);
    NvtxFunctionTable table = clear_module(callbacks, NVTX_CB_MODULE_CORE2, NVTX_CBID_CORE2_SIZE);
    if (behaves_as("uninterested")) return 1;

    *table[NVTX_CBID_CORE2_DomainCreateA] = (NvtxFunctionPointer)create_domain;
    *table[NVTX_CBID_CORE2_DomainRangePushEx] = (NvtxFunctionPointer)push;
    *table[NVTX_CBID_CORE2_DomainRangePop] = (NvtxFunctionPointer)pop;
    return 1;
}
