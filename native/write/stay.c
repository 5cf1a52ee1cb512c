#include "write/stay.h"

#include <unistd.h>

#include "base/hash.h"
#include "base/heap.h"
#include "base/json.h"

enum { FLOW_ID_BITS = 32, MAX_SUMS = 50000, MAX_NAMED_TIDS = 16384 };

struct sum {
    struct span model;
    uint64_t count, ns;
};

void stay_begin(struct stay *stay, const struct trace_file *file, uint64_t now) {
    buffer_free(&stay->body);
    map_clear(&stay->sums, heap_free);
    map_clear(&stay->named_tids, NULL);
    memset(stay, 0, sizeof *stay);
    stay->sink = (struct event_sink){&stay->body, (uint32_t)getpid(), file ? file->origin : 0};
    stay->intake = file ? INTAKE_OPEN : INTAKE_NO_FILE;
    stay->number = file ? file->stay : 0;
    stay->began = now;
}

bool stay_admits(struct stay *stay) {
    stay->events += stay->intake == INTAKE_OPEN;
    stay->dropped += stay->intake == INTAKE_BLOCKED;
    return stay->intake == INTAKE_OPEN;
}

void stay_name_track(struct stay *stay, uint32_t tid, const char *name) {
    if (stay->intake != INTAKE_OPEN || map_get(&stay->named_tids, tid)) return;
    if (stay->named_tids.count >= MAX_NAMED_TIDS) map_clear(&stay->named_tids, NULL);
    map_put(&stay->named_tids, tid, stay);
    event_open_metadata(&stay->sink, "thread_name", tid);
    buffer_add_text(&stay->body, "{\"name\":");
    json_string(&stay->body, name, strlen(name));
    buffer_add_text(&stay->body, "}");
    event_close(&stay->sink);
}

static void describe_src(struct stay *stay, uint32_t src) {
    uint8_t *bits = &stay->described[src % MAX_TEXTS / 8], bit = (uint8_t)(1u << src % 8);
    if (*bits & bit) return;
    *bits |= bit;
    const char *note = text_get(src)->note;
    if (!note) return;
    event_open_metadata(&stay->sink, "mxprof_line", stay->sink.pid);
    buffer_add_text(&stay->body, note);
    event_close(&stay->sink);
}

static void add_to_sums(struct stay *stay, const struct span *span) {
    struct span model = {.category = span->category,
                         .name = span->name,
                         .detail = is_users_category(span->category) ? span->detail : 0,
                         .flags = span->flags & (FLAG_BACKWARD | FLAG_ASYNC)};
    if (stay->sums.count < MAX_SUMS) model.origin = span->origin;
    uint64_t key =
        hash_pair((uint64_t)model.category << 48 | (uint64_t)model.flags << 32 | model.name,
                  (uint64_t)model.origin.src << 32 | model.origin.layer);
    key = hash_pair(key, (uint64_t)model.origin.custom << 32 | model.detail) | 1;
    struct sum *sum = map_obtain(&stay->sums, key, sizeof *sum);
    if (!sum) return;
    *sum = (struct sum){model, sum->count + 1, sum->ns + (span->end - span->start)};
}

void stay_add_span(struct stay *stay, const struct span *span) {
    if (!stay_admits(stay)) {
        if (stay->intake != INTAKE_NO_FILE) add_to_sums(stay, span);
        return;
    }
    describe_src(stay, span->origin.src);
    event_span(&stay->sink, span);
    /* An earlier call is in another file. */
    if (span->flow_start && span->flow_start >= stay->began)
        event_flow(&stay->sink, span, ((uint64_t)stay->number << FLOW_ID_BITS) + ++stay->flows);
}

void stay_write_sums(const struct stay *stay, const struct event_sink *tail) {
    const struct sum *sum;
    for (size_t position = 0; (sum = map_next(&stay->sums, &position));)
        event_totals(tail, &sum->model, sum->count, sum->ns);
}
