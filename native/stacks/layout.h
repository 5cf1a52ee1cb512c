/* Reads the interpreter's own structures, by the offsets in agent/capture/python_layouts.py. */
#ifndef MXPROF_LAYOUT_H
#define MXPROF_LAYOUT_H

#include <string.h>

#include "api.h"

/* NULL on a Python that is not known. */
extern const struct mxp_python_layout *python_layout;

static inline uintptr_t word_at(const void *bytes, size_t offset) {
    uintptr_t word;
    memcpy(&word, (const char *)bytes + offset, sizeof word);
    return word;
}

static inline uint32_t number_at(const void *bytes, size_t offset) {
    uint32_t number;
    memcpy(&number, (const char *)bytes + offset, sizeof number);
    return number;
}

#endif
