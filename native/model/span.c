#include "model/span.h"

#include <stdio.h>
#include <strings.h>

uint32_t category_text(enum category category, uint32_t domain) {
    static const char *const names[] = {[CAT_NONE] = "",
                                        [CAT_OPERATOR] = "operator",
                                        [CAT_BULK] = "bulk",
                                        [CAT_LAYER] = "layer",
                                        [CAT_DISPATCH] = "dispatch",
                                        [CAT_BLOCKING] = "blocking",
                                        [CAT_STEP] = "step",
                                        [CAT_DATA] = "data",
                                        [CAT_CUSTOM] = "Custom Operator",
                                        [CAT_TEST] = "test",
                                        [CAT_KVSTORE] = "kvstore",
                                        [CAT_API] = "MXNET_C_API",
                                        [CAT_ONEDNN] = "mkldnn",
                                        [CAT_PROCESS] = "process",
                                        [CAT_SETUP] = "setup",
                                        [CAT_PREPARATION] = "preparation"};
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

bool is_communication(uint32_t name) {
    static const char *const prefixes[] = {"kvstore", "horovod", "byteps", "p3store"};
    for (size_t i = 0; i < sizeof prefixes / sizeof *prefixes; i++)
        if (strncasecmp(mxp_text(name), prefixes[i], strlen(prefixes[i])) == 0) return true;
    return false;
}

static uint64_t ns_if_named(const void *value) {
    const struct cause *cause = value;
    return cause->name ? cause->ns : 0;
}

size_t causes_list(const struct map *causes, struct cause rows[static MAX_CAUSES]) {
    const void *largest[MAX_NAMED_CAUSES + 1];
    size_t count = map_largest(causes, ns_if_named, largest, MAX_NAMED_CAUSES);
    for (size_t i = 0; i < count; i++) rows[i] = *(const struct cause *)largest[i];

    uint64_t rest[2][2] = {0}; /* by is_communication and queued_behind */
    const struct cause *cause;
    for (size_t position = 0; (cause = map_next(causes, &position));) {
        size_t place = 0;
        while (place < count && largest[place] != cause) place++;
        bool is_traffic = cause->is_traffic || is_communication(cause->name);
        if (place == count) rest[is_traffic][cause->queued_behind] += cause->ns;
    }
    /* The second name begins as those of communication do, so that readers take it for such. */
    static const char *const names[] = {"(others)", "kvstore (others)"};
    for (size_t kind = 0; kind < 2; kind++)
        for (size_t why = 0; why < 2; why++)
            if (rest[kind][why])
                rows[count++] =
                    (struct cause){text_fixed(names[kind]), 0, why, false, rest[kind][why]};
    return count;
}
