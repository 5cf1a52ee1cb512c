/* The events that say who holds a process's memory. */
#include "base/layer_names.h"
#include "output/json_members.h"
#include "stacks/tree.h"

enum { OWNERS_TO_STACK_OWNERS = 20 };

static uint64_t known_bytes_at_peak(const void *owner) {
    return ((const struct owner *)owner)->key.src ? owner_at_peak(owner) : 0;
}

/* Writes the large owners, and returns their bytes. The others are summed in `small`, by stack. */
static uint64_t add_large_owners(const struct json_out *to, const struct usage *usage,
                                 struct usage *small, const struct owner_limits *limits) {
    uint64_t written = 0;
    const struct owner *owner;
    for (size_t position = 0; (owner = map_next(&usage->owners, &position));) {
        uint64_t bytes = owner_at_peak(owner);
        if (!bytes) continue;
        if (limits->count && bytes >= usage->peak / (limits->count * OWNERS_TO_STACK_OWNERS)) {
            written += bytes;
            add_number_member(to->text, "{\"bytes\":", bytes);
            if (limits->describe(limits->context, owner->key.stack))
                add_stack_member(to, "\"stack\":", owner->key.stack);
            add_text_member(to->text, "\"layer\":", owner->key.layer);
            add_text_member(to->text, "\"operator\":", owner->key.operator_name);
            close_list(to->text, "},");
        } else if (small) {
            struct owner *sum = usage_owner(small, (struct owner_key){.stack = owner->key.stack});
            if (sum) sum->live += bytes;
        }
    }
    return written;
}

static void add_stacks_at_peak(const struct json_out *to, const struct usage *usage,
                               const struct owner_limits *limits) {
    struct usage small = {.peak = usage->peak,
                          .epoch = 1}; /* in which all that lives is at the peak */
    buffer_add_text(to->text, "\"stacks_at_peak\":[");
    uint64_t rest = usage->peak - add_large_owners(to, usage, &small, limits);
    rest -= add_large_owners(to, &small, NULL, limits);
    map_clear(&small.owners, heap_free);
    if (rest) add_number_member(to->text, "{\"bytes\":", rest);
    close_list(to->text, rest ? "}]," : "],");
}

static void add_owners_at_peak(struct buffer *out, const char *key, const struct usage *usage,
                               size_t most) {
    buffer_add_text(out, key);
    const void *largest[MAX_OWNERS + 1];
    uint64_t rest = usage->peak;
    /* Without a peak, the owners' shares are those of an earlier file. */
    size_t count = rest ? map_largest(&usage->owners, known_bytes_at_peak, largest, most) : 0;
    for (size_t i = 0; i < count; i++) {
        const struct owner *owner = largest[i];
        rest -= owner_at_peak(owner);
        add_number_member(out, "{\"bytes\":", owner_at_peak(owner));
        add_text_member(out, "\"src\":", owner->key.src);
        add_text_member(out, "\"layer\":", owner->key.layer);
        close_list(out, "},");
    }
    if (rest) add_number_member(out, "{\"bytes\":", rest);
    close_list(out, rest ? "}]," : "],");
}

void json_out_of_memory(const struct json_out *to, const struct out_of_memory *failure,
                        bool has_stack, size_t max_owners) {
    struct buffer *out = to->text;
    open_metadata(to, "mxprof_out_of_memory", to->pid);
    add_duration_member(out, "{\"at\":", since_origin(to, failure->time));
    add_text_member(out, "\"device\":", failure->device);
    add_text_member(out, "\"operator\":", failure->operator_name);
    add_text_member(out, "\"src\":", failure->origin.src);
    add_text_member(out, "\"layer\":", failure->origin.layer);
    if (has_stack) add_stack_member(to, "\"stack\":", failure->origin.stack);
    add_number_member(out, "\"requested_bytes\":", failure->requested);
    add_number_member(out, "\"live_bytes\":", failure->usage->live);
    add_number_member(out, "\"reserved_bytes\":", failure->reserved);
    add_number_member(out, "\"idle_bytes\":", failure->idle);
    add_number_member(out, "\"free_bytes\":", failure->free);
    add_number_member(out, "\"total_bytes\":", failure->total);
    /* In a new epoch, all that lives is at the peak. */
    struct usage now = {.peak = failure->usage->live, .epoch = 1};
    const struct owner *owner;
    for (size_t position = 0; (owner = map_next(&failure->usage->owners, &position));) {
        struct owner *line = usage_owner(&now, (struct owner_key){.src = owner->key.src});
        if (line) line->live += owner->live;
    }
    add_owners_at_peak(out, "\"owners\":[", &now, max_owners);
    map_clear(&now.owners, heap_free);
    close_list(out, "}},\n");
}

static void add_peak(const struct json_out *to, const struct device *device,
                     const struct owner_limits *limits) {
    struct buffer *out = to->text;
    text_add_json(out, device->name);
    add_number_member(out, ":{\"peak_bytes\":", device->usage.peak);
    buffer_add_text(out, "\"peak_ts\":");
    add_time(to, device->peak_time);
    add_number_member(out, ",\"live_bytes\":", device->usage.live);
    if (device->peak_reserved)
        add_number_member(out, "\"peak_reserved_bytes\":", device->peak_reserved);
    add_stacks_at_peak(to, &device->by_stack, limits);
    add_owners_at_peak(out, "\"at_peak\":[", &device->usage, limits->count);
    add_owners_at_peak(out, "\"held_at_peak\":[", &device->held.usage, limits->count);
    close_list(out, "},");
}

void json_process(const struct json_out *to, const struct process_state *state,
                  const struct memory *memory, const struct owner_limits *limits) {
    static const char *const endings[] = {[END_NONE] = "null",
                                          [END_EXIT] = "\"exit\"",
                                          [END_EXCEPTION] = "\"exception\"",
                                          [END_OS_EXIT] = "\"os._exit\"",
                                          [END_EXEC] = "\"exec\"",
                                          [END_SIGNAL] = "\"signal\"",
                                          [END_LEFT] = "\"left\"",
                                          [END_WINDOW] = "\"window\""};
    struct buffer *out = to->text;
    /* file/sections.c recognises a process's lines by this beginning. */
    open_metadata(to, "mxprof_process", to->pid);
    add_number_member(out, "{\"stay\":", state->recording);
    add_member(out, "\"ended\":", endings[state->ending]);
    if (state->status < 0) add_member(out, "\"status\":", "null");
    if (state->status >= 0) add_number_member(out, "\"status\":", (uint64_t)state->status);
    buffer_add_text(out, "\"last_ts\":");
    add_time(to, state->now);
    add_number_member(out, ",\"dropped_events\":", state->dropped);
    add_number_member(out, "\"lost_names\":", texts_lost());
    if (layers_are_shared()) add_member(out, "\"shared_layers\":", "true");
    if (tree_is_full()) add_member(out, "\"lost_stacks\":", "true");
    add_number_member(out, "\"skipped_operators\":", state->skipped);
    if (state->ending == END_NONE || state->ending == END_WINDOW)
        add_number_member(out, "\"pending_operators\":", state->pending);
    add_member(out, "\"truncated\":", state->truncated_at ? "true" : "false");
    if (state->truncated_at)
        add_duration_member(out, "\"truncated_ts\":", since_origin(to, state->truncated_at));
    if (state->has_shared_rows) add_member(out, "\"shared_rows\":", "true");
    buffer_add_text(out, "\"memory\":{");
    const struct device *device;
    for (size_t position = 0; (device = map_next(&memory->devices, &position));)
        if (device->usage.peak && out->length < limits->text_length) add_peak(to, device, limits);
    close_list(out, "}}},\n");
}
