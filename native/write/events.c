#include "write/events.h"

#include <stdio.h>

#include "base/json.h"
#include "base/texts.h"

enum { MAX_CAUSES = 16, KEPT_PLACES = 61 };

uint32_t category_text(enum category category, uint32_t domain) {
    static const char *const names[] = {
        [CAT_NONE] = "",         [CAT_OPERATOR] = "operator", [CAT_BULK] = "bulk",
        [CAT_LAYER] = "layer",   [CAT_DISPATCH] = "dispatch", [CAT_BLOCKING] = "blocking",
        [CAT_STEP] = "step",     [CAT_DATA] = "data",         [CAT_CUSTOM] = "Custom Operator",
        [CAT_TEST] = "test",     [CAT_KVSTORE] = "kvstore",   [CAT_API] = "MXNET_C_API",
        [CAT_ONEDNN] = "mkldnn", [CAT_PROCESS] = "process"};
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

void json_time(const struct event_sink *sink, uint64_t time) {
    int64_t since_origin = (int64_t)(time - sink->origin);
    json_microseconds(sink->out, since_origin > 0 ? (uint64_t)since_origin : 0);
}

/* Every event has these two numbers, so their text is kept. The collector's mutex guards it. */
static inline void add_place(const struct event_sink *sink, uint32_t tid) {
    static struct place {
        uint32_t pid, tid, length;
        char text[sizeof ",\"pid\":4294967295,\"tid\":4294967295"];
    } places[KEPT_PLACES];
    struct place *place = &places[tid % KEPT_PLACES];
    if (place->pid != sink->pid || place->tid != tid) {
        int length =
            snprintf(place->text, sizeof place->text, ",\"pid\":%u,\"tid\":%u", sink->pid, tid);
        place->length = (uint32_t)length;
        place->tid = tid;
        place->pid = sink->pid;
    }
    if (!buffer_reserve(sink->out, sizeof place->text)) return;
    memcpy(sink->out->bytes + sink->out->length, place->text, sizeof place->text);
    sink->out->length += place->length;
}

static inline void add_head(const struct event_sink *sink, const char *opening, uint32_t category,
                            uint32_t name, uint32_t tid, uint64_t time) {
    buffer_add_text(sink->out, opening);
    json_text(sink->out, category);
    buffer_add_text(sink->out, ",\"name\":");
    json_text(sink->out, name);
    add_place(sink, tid);
    buffer_add_text(sink->out, ",\"ts\":");
    json_time(sink, time);
}

/* Members of objects and arrays are each followed by a comma. This takes back the last. */
static inline void close_list(struct buffer *out, const char *closing) {
    if (out->length && out->bytes[out->length - 1] == ',') out->length--;
    buffer_add_text(out, closing);
}

static inline void add_text_member(struct buffer *out, const char *key, uint32_t text) {
    if (!text) return;
    buffer_add_text(out, key);
    json_text(out, text);
    buffer_add_text(out, ",");
}

static inline void add_number_member(struct buffer *out, const char *key, uint64_t value) {
    buffer_add_text(out, key);
    json_unsigned(out, value);
    buffer_add_text(out, ",");
}

static void add_shapes(struct buffer *out, const uint64_t *words, const uint64_t *end) {
    buffer_add_text(out, "\"shapes\":[");
    while (words < end) {
        buffer_add_text(out, "[");
        for (uint64_t dimensions = *words++; dimensions && words < end; dimensions--) {
            json_integer(out, (int64_t)*words++);
            buffer_add_text(out, ",");
        }
        close_list(out, "],");
    }
    close_list(out, "],");
}

static void add_causes(struct buffer *out, const struct map *causes) {
    const struct cause *largest[MAX_CAUSES + 1], *cause;
    size_t count = 0;
    for (size_t position = 0; (cause = map_next(causes, &position));) {
        size_t place = count;
        for (; place && largest[place - 1]->ns < cause->ns; place--)
            largest[place] = largest[place - 1];
        largest[place] = cause;
        count += count < MAX_CAUSES;
    }
    buffer_add_text(out, "\"waited_for\":[");
    for (size_t i = 0; i < count; i++) {
        buffer_add_text(out, "{");
        add_text_member(out, "\"name\":", largest[i]->name);
        add_text_member(out, "\"src\":", largest[i]->src);
        buffer_add_text(out, "\"us\":");
        json_microseconds(out, largest[i]->ns);
        buffer_add_text(out, largest[i]->queued_behind ? ",\"why\":\"queued-behind\"},"
                                                       : ",\"why\":\"depends-on\"},");
    }
    close_list(out, "],");
}

/* The members by which totals are grouped. */
static void add_identity(struct buffer *out, const struct span *span) {
    add_text_member(out, "\"src\":", span->origin.src);
    add_text_member(out, "\"layer\":", span->origin.layer);
    if (span->category == CAT_DISPATCH || span->category == CAT_BLOCKING)
        add_text_member(out, "\"custom\":", span->origin.custom);
    if (span->flags & FLAG_BACKWARD) buffer_add_text(out, "\"backward\":true,");
    if (span->flags & FLAG_ASYNC) buffer_add_text(out, "\"async\":true,");
}

static void add_particulars(struct buffer *out, const struct span *span) {
    switch (span->category) {
    case CAT_OPERATOR:
    case CAT_CUSTOM:
        if (span->shape_words) add_shapes(out, span->shapes, span->shapes + span->shape_words);
        if (span->extra && span->extra != device_pack(DEVICE_CPU, 0))
            add_text_member(out, "\"device\":", device_text("", span->extra));
        if (span->flags & FLAG_LAUNCH_ONLY) buffer_add_text(out, "\"launch_only\":true,");
        break;
    case CAT_BLOCKING:
        add_text_member(out, "\"via\":", span->detail);
        if (span->causes) add_causes(out, span->causes);
        break;
    case CAT_STEP:
        buffer_add_text(out, span->flags & FLAG_INFERENCE ? "\"kind\":\"inference\","
                                                          : "\"kind\":\"train\",");
        add_number_member(out, "\"index\":", span->extra);
        break;
    case CAT_ONEDNN:
        buffer_add_text(out, span->flags & FLAG_CREATE ? "\"phase\":\"create\","
                                                       : "\"phase\":\"exec\",");
        add_text_member(out, "\"impl\":", span->detail);
        add_text_member(out, "\"problem\":", span->extra);
        break;
    case CAT_TASK:
        buffer_add_text(out, "\"user\":\"Task\",");
        break;
    case CAT_FRAME:
        buffer_add_text(out, "\"user\":\"Frame\",");
        break;
    case CAT_EVENT:
        buffer_add_text(out, "\"user\":\"Event\",");
        break;
    default:
        break;
    }
}

void event_span(const struct event_sink *sink, const struct span *span) {
    struct buffer *out = sink->out;
    add_head(sink, "{\"ph\":\"X\",\"cat\":", category_text(span->category, span->detail),
             span->name, span->tid, span->start);
    buffer_add_text(out, ",\"dur\":");
    json_microseconds(out, span->end - span->start);
    buffer_add_text(out, ",\"args\":{");
    add_identity(out, span);
    add_particulars(out, span);
    if (span->origin.step) add_number_member(out, "\"step\":", span->origin.step);
    if (span->allocated) add_number_member(out, "\"alloc\":", span->allocated);
    add_text_member(out, "\"test\":", span->origin.test);
    add_text_member(out, "\"error\":", span->error);
    if (span->flags & FLAG_UNFINISHED) buffer_add_text(out, "\"unfinished\":true");
    close_list(out, "}},\n");
}

static inline void add_flow_end(const struct event_sink *sink, const char *opening, uint64_t id,
                                uint32_t tid, uint64_t time) {
    buffer_add_text(sink->out, opening);
    json_unsigned(sink->out, id);
    add_place(sink, tid);
    buffer_add_text(sink->out, ",\"ts\":");
    json_time(sink, time);
    buffer_add_text(sink->out, "},\n");
}

void event_flow(const struct event_sink *sink, const struct span *span, uint64_t id) {
    add_flow_end(sink, "{\"ph\":\"s\",\"cat\":\"flow\",\"name\":\"push\",\"id\":", id,
                 span->flow_tid, span->flow_start);
    add_flow_end(sink, "{\"ph\":\"f\",\"cat\":\"flow\",\"name\":\"push\",\"bp\":\"e\",\"id\":", id,
                 span->tid, span->start);
}

void event_counter(const struct event_sink *sink, uint32_t category, uint32_t name, uint32_t key,
                   uint64_t time, int64_t value) {
    add_head(sink, "{\"ph\":\"C\",\"cat\":", category, name, sink->pid, time);
    buffer_add_text(sink->out, ",\"args\":{");
    json_text(sink->out, key);
    buffer_add_text(sink->out, ":");
    json_integer(sink->out, value);
    buffer_add_text(sink->out, "}},\n");
}

void event_marker(const struct event_sink *sink, const struct record *record, uint32_t tid) {
    char scope = record->value == 'g' || record->value == 't' ? (char)record->value : 'p';
    add_head(sink, "{\"ph\":\"i\",\"cat\":", record->detail, record->name, tid, record->time);
    buffer_add_text(sink->out, ",\"s\":\"");
    buffer_add(sink->out, &scope, 1);
    buffer_add_text(sink->out, "\"},\n");
}

void event_open_metadata(const struct event_sink *sink, const char *name, uint32_t tid) {
    buffer_add_text(sink->out, "{\"ph\":\"M\",\"name\":");
    json_string(sink->out, name, strlen(name));
    add_place(sink, tid);
    buffer_add_text(sink->out, ",\"args\":");
}

void event_close(const struct event_sink *sink) {
    buffer_add_text(sink->out, "},\n");
}

void event_totals(const struct event_sink *sink, const struct span *model, uint64_t count,
                  uint64_t total_ns) {
    struct buffer *out = sink->out;
    event_open_metadata(sink, "mxprof_totals", sink->pid);
    buffer_add_text(out, "{\"cat\":");
    json_text(out, category_text(model->category, model->detail));
    buffer_add_text(out, ",\"name\":");
    json_text(out, model->name);
    buffer_add_text(out, ",");
    add_identity(out, model);
    add_number_member(out, "\"count\":", count);
    buffer_add_text(out, "\"total_us\":");
    json_microseconds(out, total_ns);
    buffer_add_text(out, "}");
    event_close(sink);
}
