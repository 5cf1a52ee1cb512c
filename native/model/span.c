#include "model/span.h"

#include <stdio.h>

uint32_t category_text(enum category category, uint32_t domain) {
    static const char *const names[] = {
        [CAT_NONE] = "",         [CAT_OPERATOR] = "operator", [CAT_BULK] = "bulk",
        [CAT_LAYER] = "layer",   [CAT_DISPATCH] = "dispatch", [CAT_BLOCKING] = "blocking",
        [CAT_STEP] = "step",     [CAT_DATA] = "data",         [CAT_CUSTOM] = "Custom Operator",
        [CAT_TEST] = "test",     [CAT_KVSTORE] = "kvstore",   [CAT_API] = "MXNET_C_API",
        [CAT_ONEDNN] = "mkldnn", [CAT_PROCESS] = "process",   [CAT_SETUP] = "setup"};
    static uint32_t ids[sizeof names / sizeof *names];
    if (category > CAT_PROCESS) return domain;
    if (!ids[category]) ids[category] = text_fixed(names[category]);
    return ids[category];
}

uint32_t device_text(const char *prefix, uint32_t device) {
    static const char *const types[] = {"device",     "cpu",    "gpu",
                                        "cpu_pinned", "device", "cpu_shared"};
    uint32_t type = device >> DEVICE_TYPE_SHIFT;
    char text[64];
    snprintf(text, sizeof text, "%s%s/%u", prefix,
             types[type < sizeof types / sizeof *types ? type : 0],
             device & ((1u << DEVICE_TYPE_SHIFT) - 1));
    return text_fixed(text);
}
