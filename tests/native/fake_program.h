/* Drives the writer as a program would, without Python or MXNet. */
#ifndef MXPROF_FAKE_PROGRAM_H
#define MXPROF_FAKE_PROGRAM_H

#include <fcntl.h>
#include <stdio.h>

#include "base/texts.h"
#include "record/calls.h"
#include "record/rings.h"

static inline void write_to(const char *path) {
    static const char before[] = "{\"otherData\":{\"cursor\":\"",
                      after[] = "\"},\"traceEvents\":[\n";
    size_t body_end = strlen(before) + 53 + strlen(after);
    int descriptor = open(path, O_RDWR | O_CREAT | O_TRUNC, 0600);
    dprintf(descriptor, "%s%016zx %016x %08x %08x c%s", before, body_end, 0, 0, 1, after);
    mxp_use_file(&(struct mxp_file){.path = path,
                                    .descriptor = descriptor,
                                    .cursor_offset = (uint32_t)strlen(before),
                                    .origin = clock_now(),
                                    .size = body_end,
                                    .max_size = UINT64_MAX / 2});
}

/* One `x + 1`: its dispatch, its operator, the two ends of its arrow, and its memory. */
static inline void add_one(uint64_t id, uint32_t name, uint32_t src) {
    struct open_call open;
    uint64_t variable = id % 64 + 1, payload[] = {variable, variable + 1, 1, 4};
    struct record push = {.kind = REC_PUSH, .words = 4, .count = 1, .id = id, .value = 1};
    push.name = name;
    push.origin.src = src;
    call_begin(&open, &(struct call_request){.category = CAT_DISPATCH, .name = name, .src = src});
    rings_emit(&push, payload);
    call_end(&open, 0, 0);
    rings_emit(&(struct record){.kind = REC_RUN, .id = id}, NULL);
    rings_emit(&(struct record){.kind = REC_ALLOC, .id = id, .value = 16}, NULL);
    rings_emit(&(struct record){.kind = REC_DONE, .id = id}, NULL);
    rings_emit(&(struct record){.kind = REC_FREE, .id = id, .value = 16}, NULL);
}

#endif
