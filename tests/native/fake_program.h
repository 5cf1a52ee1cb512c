/* Drives the writer as a program would, without Python or MXNet. */
#ifndef MXPROF_FAKE_PROGRAM_H
#define MXPROF_FAKE_PROGRAM_H

#include <stdio.h>
#include <stdlib.h>

#include "base/texts.h"
#include "record/calls.h"
#include "record/rings.h"

/* The three words of a signature whose one array is an input. */
#define ONE_VECTOR_OF(length)                                                                      \
    (union signature_word){.head = {1, 0, 3}}.bits, (union signature_word){.array = {1}}.bits,     \
        (length)

/* The variable MAX_SIZE may give a size limit. */
static inline bool start_writer(void) {
    const char *limit = getenv("MAX_SIZE");
    mxp_trust_stderr();
    if (!mxp_can_compress()) return false;
    return mxp_start(&(struct mxp_run){.launcher = getpid(),
                                       .start_unix_ns = clock_read(CLOCK_REALTIME),
                                       .max_size = limit ? (uint64_t)atoll(limit) : UINT64_MAX / 2,
                                       .id_json = "\"1-1\"",
                                       .job_json = "\"\"",
                                       .host_json = "\"host\"",
                                       .other_members_json = "\"folder\":\"\""});
}

/* Under a sanitizer on a busy machine, the writer can take longer than mxp_use_file waits. */
static inline void write_to(const char *path) {
    struct mxp_health health;
    mxp_use_file(path);
    while (mxp_health(&health), strcmp(health.path, path) != 0) clock_sleep(MILLISECOND);
}

/* One `x + 1`: its dispatch, its operator, the two ends of its arrow, and its memory. */
static inline void add_one(uint64_t id, uint32_t name, uint32_t src) {
    struct open_call open;
    uint64_t variable = id % 64 + 1, payload[] = {variable, variable + 1, ONE_VECTOR_OF(4)};
    struct record push = {.kind = REC_PUSH, .words = 5, .count = 1, .id = id, .value = 1};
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
