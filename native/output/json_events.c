#include "output/json_events.h"

#include <stdio.h>
#include <unistd.h>

#include "model/lanes.h"
#include "output/json_members.h"
#include "stacks/tree.h"

enum { KEPT_PLACES = 61 };

static const char OPENING[] =
    "{\"displayTimeUnit\":\"ms\",\"otherData\":{\"format\":\"mxprof\",\"format_version\":1,";
static const char CURSOR_KEY[] = "\"cursor\":\"";

/* Every event has these two numbers, so their text is kept. The collector's mutex guards it. */
static inline void add_place(const struct json_out *to, uint32_t tid) {
    static struct place {
        uint32_t pid, tid, length;
        char text[sizeof ",\"pid\":4294967295,\"tid\":4294967295"];
    } places[KEPT_PLACES];
    struct place *place = &places[tid % KEPT_PLACES];
    struct buffer *out = to->text;
    if (!buffer_reserve(out, 2 * sizeof place->text)) return;
    char *start = out->bytes + out->length;
    if (place->pid == to->pid && place->tid == tid) {
        memcpy(start, place->text, sizeof place->text);
        out->length += place->length;
        return;
    }
    /* Two busy threads may share a place, so this must be quick too. */
    add_number_member(out, ",\"pid\":", to->pid);
    buffer_add_text(out, "\"tid\":");
    json_unsigned(out, tid);
    *place = (struct place){to->pid, tid, (uint32_t)(out->bytes + out->length - start), ""};
    memcpy(place->text, start, place->length);
}

static inline void add_head(const struct json_out *to, const char *opening, uint32_t category,
                            uint32_t name, uint32_t tid, uint64_t time) {
    buffer_add_text(to->text, opening);
    text_add_json(to->text, category);
    buffer_add_text(to->text, ",\"name\":");
    text_add_json(to->text, name);
    add_place(to, tid);
    buffer_add_text(to->text, ",\"ts\":");
    add_time(to, time);
}

/* Returns the word after the array's last. */
static inline const union signature_word *add_shape(struct buffer *out,
                                                    const union signature_word *word) {
    buffer_add_text(out, "[");
    for (int32_t dimensions = word++->array.dimensions; dimensions > 0; dimensions--) {
        json_integer(out, (int64_t)word++->bits);
        buffer_add_text(out, ",");
    }
    close_list(out, "],");
    return word;
}

static void add_signature_members(struct buffer *out, const struct signature *signature) {
    const union signature_word *word = signature->words;
    uint16_t inputs = word++->head.inputs;
    add_number_member(out, "\"signature\":", signature->id);
    if (!inputs) return;
    buffer_add_text(out, "\"shapes\":[");
    while (inputs--) word = add_shape(out, word);
    close_list(out, "],");
}

static void add_causes(struct buffer *out, const struct cause *rows, size_t count) {
    buffer_add_text(out, "\"waited_for\":[");
    for (size_t i = 0; i < count; i++) {
        const struct cause *cause = &rows[i];
        buffer_add_text(out, "{");
        add_text_member(out, "\"name\":", cause->name);
        add_text_member(out, "\"src\":", cause->src);
        if (cause->is_traffic) buffer_add_text(out, "\"communication\":true,");
        buffer_add_text(out, "\"us\":");
        json_microseconds(out, cause->ns);
        buffer_add_text(out, cause->queued_behind ? ",\"why\":\"queued-behind\"},"
                                                  : ",\"why\":\"depends-on\"},");
    }
    close_list(out, "],");
}

/* The members by which totals are grouped. */
static void add_identity(const struct json_out *to, const struct span *span) {
    struct buffer *out = to->text;
    add_text_member(out, "\"src\":", span->origin.src);
    add_stack_member(to, "\"stack\":", span->origin.stack);
    add_text_member(out, "\"layer\":", span->origin.layer);
    if (span->category == CAT_DISPATCH || span->category == CAT_BLOCKING)
        add_text_member(out, "\"custom\":", span->origin.custom);
    if (span->flags & FLAG_BACKWARD) buffer_add_text(out, "\"backward\":true,");
    if (span->flags & FLAG_ASYNC) buffer_add_text(out, "\"async\":true,");
    if (span->category != CAT_STEP) {
        if (span->flags & FLAG_LAUNCH_ONLY) buffer_add_text(out, "\"launch_only\":true,");
        if (span->flags & FLAG_TRAFFIC) buffer_add_text(out, "\"communication\":true,");
        return;
    }
    add_member(out, "\"kind\":", span->flags & FLAG_INFERENCE ? "\"inference\"" : "\"train\"");
    if (span->flags & FLAG_REPLACES) buffer_add_text(out, "\"replaces\":true,");
    if (span->flags & FLAG_REENTERED) buffer_add_text(out, "\"reentered\":true,");
    if (span->flags & FLAG_NESTED) buffer_add_text(out, "\"nested\":true,");
    if (span->flags & FLAG_FOR) buffer_add_text(out, "\"for\":true,");
}

static void add_device_members(struct buffer *out, const struct device_time *time) {
    static const char *const destinations[] = {
        [UNIT_TO_DEVICE] = "\"device\"", [UNIT_TO_HOST] = "\"host\"", [UNIT_TO_PEER] = "\"peer\""};
    if (time->overlapped) add_duration_member(out, "\"overlapped\":", time->overlapped);
    if (time->unit == UNIT_KERNELS) return;
    add_member(out, "\"copy_to\":", destinations[time->unit]);
    add_number_member(out, "\"bytes\":", time->bytes);
}

static void add_particulars(struct buffer *out, const struct event *event) {
    const struct span *span = event->span;
    static const char *const users[] = {"\"Task\"", "\"Frame\"", "\"Event\"", "\"Counter\""};
    switch (span->category) {
    case CAT_OPERATOR:
    case CAT_CUSTOM:
        if (span->pushed)
            add_duration_member(out, "\"queued\":", elapsed(span->pushed, span->start));
        if (span->signature) add_signature_members(out, span->signature);
        if (span->observed & SAW_SUBNORMAL) buffer_add_text(out, "\"subnormal\":true,");
        if (span->observed & SAW_ONEDNN_FALLBACK) buffer_add_text(out, "\"onednn_fallback\":true,");
        if (span->extra && span->extra != device_pack(DEVICE_CPU, 0))
            add_text_member(out, "\"device\":", device_text("", span->extra));
        if (span->on_device) add_device_members(out, span->on_device);
        break;
    case CAT_PREPARATION:
        add_text_member(out, "\"operator\":", span->detail);
        if (span->signature) add_signature_members(out, span->signature);
        if (span->extra) add_text_member(out, "\"device\":", device_text("", span->extra));
        break;
    case CAT_BLOCKING:
        add_text_member(out, "\"via\":", span->detail);
        add_duration_member(out, "\"cpu\":", span->cpu);
        if (event->causes) add_causes(out, event->causes, event->count);
        break;
    case CAT_STEP:
        add_number_member(out, "\"index\":", span->extra);
        add_number_member(out, "\"thread\":", span->thread);
        add_text_member(out, "\"loop\":", span->loop);
        add_text_member(out, "\"model\":", span->model);
        break;
    case CAT_ONEDNN:
        buffer_add_text(out, span->flags & FLAG_CREATE ? "\"phase\":\"create\","
                                                       : "\"phase\":\"exec\",");
        add_text_member(out, "\"impl\":", span->detail);
        add_text_member(out, "\"problem\":", span->extra);
        break;
    default:
        if (is_users_category(span->category))
            add_member(out, "\"user\":", users[span->category - CAT_TASK]);
    }
}

void json_span(const struct json_out *to, const struct event *event) {
    const struct span *span = event->span;
    struct buffer *out = to->text;
    add_head(to, "{\"ph\":\"X\",\"cat\":", category_text(span->category, span->detail), span->name,
             span->tid, span->start);
    buffer_add_text(out, ",\"dur\":");
    json_microseconds(out, elapsed(since_origin(to, span->start), since_origin(to, span->end)));
    buffer_add_text(out, ",\"args\":{");
    add_identity(to, span);
    add_particulars(out, event);
    if (is_python_call(span->category) && span->asleep)
        add_duration_member(out, "\"asleep\":", span->asleep);
    if (span->origin.step) add_number_member(out, "\"step\":", span->origin.step);
    if (span->allocated) add_number_member(out, "\"alloc\":", span->allocated);
    if (span->scratch) add_number_member(out, "\"scratch\":", span->scratch);
    add_text_member(out, "\"test\":", span->origin.test);
    add_text_member(out, "\"error\":", span->error);
    if (span->flags & FLAG_UNFINISHED) buffer_add_text(out, "\"unfinished\":true");
    close_list(out, "}},\n");
}

static inline void add_flow_end(const struct json_out *to, const char *opening, uint64_t id,
                                uint32_t tid, uint64_t time) {
    buffer_add_text(to->text, opening);
    json_unsigned(to->text, id);
    add_place(to, tid);
    buffer_add_text(to->text, ",\"ts\":");
    add_time(to, time);
    buffer_add_text(to->text, "},\n");
}

void json_flow(const struct json_out *to, const struct span *span, uint64_t id) {
    add_flow_end(to, "{\"ph\":\"s\",\"cat\":\"flow\",\"name\":\"push\",\"id\":", id, span->flow_tid,
                 span->flow_start);
    add_flow_end(to, "{\"ph\":\"f\",\"cat\":\"flow\",\"name\":\"push\",\"bp\":\"e\",\"id\":", id,
                 span->tid, span->start);
}

void json_counter(const struct json_out *to, const struct counter *counter, uint64_t time,
                  int64_t value) {
    add_head(to, "{\"ph\":\"C\",\"cat\":", counter->category, counter->name, to->pid, time);
    buffer_add_text(to->text, ",\"args\":{");
    text_add_json(to->text, counter->key);
    buffer_add_text(to->text, ":");
    json_integer(to->text, value);
    buffer_add_text(to->text, "}},\n");
}

void json_marker(const struct json_out *to, const struct record *record, uint32_t tid) {
    char scope = record->value == 'g' || record->value == 't' ? (char)record->value : 'p';
    add_head(to, "{\"ph\":\"i\",\"cat\":", record->detail, record->name, tid, record->time);
    buffer_add_text(to->text, ",\"s\":\"");
    buffer_add(to->text, &scope, 1);
    buffer_add_text(to->text, "\"},\n");
}

void open_metadata(const struct json_out *to, const char *name, uint32_t tid) {
    buffer_add_text(to->text, "{\"ph\":\"M\",\"name\":");
    json_string(to->text, name, strlen(name));
    /* The flusher comes here too, so it cannot use the places that are kept. */
    add_number_member(to->text, ",\"pid\":", to->pid);
    add_number_member(to->text, "\"tid\":", tid);
    buffer_add_text(to->text, "\"args\":");
}

void json_pause(const struct json_out *to, uint64_t from, uint64_t until) {
    open_metadata(to, "mxprof_paused", to->pid);
    add_duration_member(to->text, "{\"from\":", since_origin(to, from));
    buffer_add_text(to->text, until ? "\"until\":" : "\"until\":null");
    if (until) add_time(to, until);
    buffer_add_text(to->text, "}},\n");
}

void json_child_death(const struct json_out *to, const struct child_death *death) {
    open_metadata(to, "mxprof_child", to->pid);
    add_number_member(to->text, "{\"child\":", (uint64_t)death->pid);
    add_number_member(to->text, "\"signal\":", (uint64_t)death->signal_number);
    add_duration_member(to->text, "\"at\":", since_origin(to, death->time));
    if (death->is_by_parent) buffer_add_text(to->text, "\"by_parent\":true");
    close_list(to->text, "}},\n");
}

void json_held(const struct json_out *to, const struct held_step *step) {
    struct buffer *out = to->text;
    open_metadata(to, "mxprof_held", to->pid);
    add_duration_member(out, "{\"at\":", since_origin(to, step->time));
    add_text_member(out, "\"device\":", step->device);
    add_text_member(out, "\"test\":", step->test);
    add_number_member(out, "\"peak_bytes\":", step->peak);
    buffer_add_text(out, "\"lines\":[");
    for (size_t i = 0; i < step->line_count; i++) {
        add_number_member(out, "{\"bytes\":", step->lines[i].bytes);
        add_text_member(out, "\"src\":", step->lines[i].src);
        close_list(out, "},");
    }
    close_list(out, "]}},\n");
}

void json_thread_name(const struct json_out *to, uint32_t tid, const char *name) {
    open_metadata(to, "thread_name", tid);
    buffer_add_text(to->text, "{\"name\":");
    json_string(to->text, name, strlen(name));
    buffer_add_text(to->text, "}},\n");
}

void json_note(const struct json_out *to, const struct text_note *note) {
    open_metadata(to, mxp_text(note->event), to->pid);
    text_add_note_json(to->text, note);
    buffer_add_text(to->text, "},\n");
}

static const union signature_word *add_arrays(struct buffer *out, const char *key,
                                              const union signature_word *word, size_t count) {
    static const char *const dtypes[] = {"float32", "float64", "float16", "uint8", "int32",
                                         "int8",    "int64",   "bool",    "int16", "uint16",
                                         "uint32",  "uint64",  "bfloat16"};
    for (buffer_add_text(out, key); count; count--) {
        struct signature_array array = word->array;
        buffer_add_text(out, "{");
        if ((size_t)array.dtype < sizeof dtypes / sizeof *dtypes)
            add_string_member(out, "\"dtype\":", dtypes[array.dtype]);
        if (array.stype > STYPE_DEFAULT)
            add_string_member(out, "\"stype\":", array.stype == STYPE_CSR ? "csr" : "row_sparse");
        if (array.request != REQUEST_WRITE)
            add_string_member(out, "\"request\":", array.request == REQUEST_ADD ? "add" : "null");
        if (array.dimensions >= 0) buffer_add_text(out, "\"shape\":");
        word = array.dimensions >= 0 ? add_shape(out, word) : word + 1;
        close_list(out, "},");
    }
    close_list(out, "],");
    return word;
}

void json_signature(const struct json_out *to, const struct signature *signature) {
    struct buffer *out = to->text;
    struct signature_head head = signature->words->head;
    open_metadata(to, "mxprof_signature", to->pid);
    add_number_member(out, "{\"id\":", signature->id);
    const union signature_word *word =
        add_arrays(out, "\"inputs\":[", signature->words + 1, head.inputs);
    if (!head.is_cut) add_arrays(out, "\"outputs\":[", word, head.outputs);
    if (head.is_made_dense) buffer_add_text(out, "\"storage_fallback\":true,");
    const char *text = (const char *)(signature->words + head.array_words);
    const char *end = (const char *)(signature->words + signature->word_count);
    buffer_add_text(out, "\"attributes\":{");
    for (; text < end && *text; text += strlen(text) + 1) {
        json_string(out, text, strlen(text));
        add_string_member(out, ":", text += strlen(text) + 1);
    }
    close_list(out, "}}},\n");
}

void json_frame(const struct json_out *to, uint32_t id) {
    static const char *const owners[] = {"\"user\"", "\"library\"", "\"mxnet\""};
    struct buffer *out = to->text;
    const struct frame *frame = tree_frame(id);
    const struct function *function = tree_function(frame->at.function);
    open_metadata(to, "mxprof_frame", to->pid);
    add_stack_member(to, "{\"id\":", id);
    add_stack_member(to, "\"parent\":", frame->parent);
    add_string_member(out, "\"function\":", function->name);
    if (function->path) {
        add_string_member(out, "\"path\":", function->path);
        add_number_member(out, "\"line\":", frame->at.line);
        add_number_member(out, "\"first_line\":", function->first_line);
        add_member(out, "\"owner\":", owners[function->owner]);
        if (function->is_generator) buffer_add_text(out, "\"generator\":true");
    }
    close_list(out, "}},\n");
}

void json_stack(const struct json_out *to, uint32_t stack, uint64_t time) {
    struct buffer *out = to->text;
    uint32_t ids[MAX_STACK_IDS];
    buffer_add_text(out, "{\"ph\":\"i\",\"cat\":\"stack\",\"s\":\"t\",\"name\":\"stack ");
    json_unsigned(out, to->first_frame_id + stack);
    buffer_add_text(out, ":\"");
    add_place(to, STACKS_LANE_TID);
    add_duration_member(out, ",\"ts\":", since_origin(to, time));
    add_stack_member(to, "\"args\":{\"stack\":", stack);
    buffer_add_text(out, "\"frames\":[");
    for (size_t depth = tree_list_frames(stack, ids); depth--;) {
        const struct frame *frame = tree_frame(ids[depth]);
        const struct function *function = tree_function(frame->at.function);
        char text[2 * MAX_PATH_SIZE];
        snprintf(text, sizeof text, "%s (%s:%u)", function->name,
                 function->path ? function->path : "", frame->at.line);
        add_string_member(out, "", function->path ? text : function->name);
    }
    close_list(out, "]}},\n");
}

void json_sample(const struct json_out *to, const struct stack_sample *sample) {
    static const char *const states[] = {"\"running\"", "\"gil\"", "\"asleep\"",
                                         "\"asleep\",\"lock\":true"};
    struct buffer *out = to->text;
    size_t start = out->length;
    open_metadata(to, "mxprof_sample", sample->start ? sample->tid : to->pid);
    add_member(out, "{\"state\":", states[sample->state]);
    if (sample->start) add_duration_member(out, "\"from\":", since_origin(to, sample->start));
    add_duration_member(out, "\"us\":", elapsed(sample->start, sample->end));
    add_stack_member(to, "\"stack\":", sample->stack);
    if (sample->start)
        close_list(out, "}},\n");
    else
        close_with_check(out, start);
}

void json_sum(const struct json_out *to, const struct sum *sum) {
    struct buffer *out = to->text;
    const struct sum_key *key = &sum->key;
    if (!key->category) {
        json_sample(to, &(struct stack_sample){0, sum->ns, 0, key->stack, key->detail});
        return;
    }
    size_t start = out->length;
    open_metadata(to, "mxprof_totals", to->pid);
    buffer_add_text(out, "{\"cat\":");
    text_add_json(out, category_text(key->category, key->detail));
    buffer_add_text(out, ",\"name\":");
    text_add_json(out, key->name);
    buffer_add_text(out, ",");
    struct origin origin = {key->src, key->layer, .stack = key->stack, .custom = key->custom};
    add_identity(
        to,
        &(struct span){.origin = origin, .category = (uint8_t)key->category, .flags = key->flags});
    if (key->signature) add_number_member(out, "\"signature\":", key->signature->id);
    add_text_member(out, "\"error\":", key->error);
    add_number_member(out, "\"count\":", sum->count);
    add_duration_member(out, "\"total_us\":", sum->ns);
    close_with_check(out, start);
}

void json_header(struct buffer *out, const char *cursor, const struct mxp_run *run,
                 uint64_t origin_unix, uint64_t origin) {
    buffer_add_text(out, OPENING);
    if (cursor) {
        buffer_add_text(out, CURSOR_KEY);
        add_member(out, cursor, "\"");
    }
    add_member(out, "\"run\":", run->id_json);
    add_member(out, "\"job\":", run->job_json);
    add_number_member(out, "\"origin_unix_ns\":", origin_unix);
    buffer_add_text(out, "\"origin_monotonic_ns\":");
    json_integer(out, (int64_t)origin);
    add_member(out, ",\"host\":", run->host_json);
    buffer_add_text(out, run->other_members_json);
    buffer_add_text(out, "},\"traceEvents\":[\n");
}

uint32_t json_cursor_offset(void) {
    return (uint32_t)(strlen(OPENING) + strlen(CURSOR_KEY));
}

void json_footer(struct buffer *out) {
    char text[128];
    snprintf(text, sizeof text,
             "{\"ph\":\"M\",\"name\":\"mxprof_end\",\"pid\":%d,\"tid\":%d,\"args\":{}}\n]}\n",
             getpid(), getpid());
    buffer_add_text(out, text);
}
