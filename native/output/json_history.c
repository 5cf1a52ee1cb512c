/* The events that only a full file has. */
#include <stdio.h>

#include "output/json_members.h"
#include "stacks/tree.h"

enum { BRIEF_BINS = 5, BRIEF_COSTS = 5, BRIEF_LINES = 1, WHOLE_TO_SMALLEST_COST = 500 };

static void add_time_unless_zero(struct buffer *out, const char *key, int64_t ns) {
    if (ns > 0) add_duration_member(out, key, (uint64_t)ns);
}

static void add_durations(struct buffer *out, const char *key, struct durations durations,
                          bool is_brief) {
    if (!durations.bin_count) return;
    if (is_brief) durations_limit(&durations, BRIEF_BINS);
    buffer_add_text(out, key);
    add_duration_member(out, "{\"max_us\":", durations.longest);
    add_number_member(out, "\"slowest\":", durations.slowest);
    buffer_add_text(out, "\"bins\":[");
    for (size_t i = 0; i < durations.bin_count; i++) {
        add_duration_member(out, "[", (uint64_t)durations.bins[i].ns);
        json_unsigned(out, durations.bins[i].count);
        buffer_add_text(out, "],");
    }
    close_list(out, "]},");
}

static void add_loop_id(struct buffer *out, struct loop_id id) {
    add_member(out, "\"kind\":", id.is_inference ? "\"inference\"" : "\"train\"");
    add_text_member(out, "\"src\":", id.src);
}

static void add_loop(struct buffer *out, const struct loop_sums *loop, bool is_brief) {
    static const char *const keys[TIME_PARTS] = {
        [PART_DISPATCH] = "\"dispatch_us\":", [PART_DATA] = "\"data_us\":",
        [PART_PYTHON] = "\"python_us\":",     [PART_ASLEEP] = "\"asleep_us\":",
        [PART_COMPUTE] = "\"compute_us\":",   [PART_COMMUNICATION] = "\"communication_us\":",
        [PART_COPY] = "\"copy_us\":",         [PART_UNEXPLAINED] = "\"unexplained_us\":"};
    buffer_add_text(out, "{");
    add_loop_id(out, loop->id);
    add_text_member(out, "\"loop\":", loop->id.lines);
    if (loop->count) {
        add_number_member(out, "\"count\":", loop->count);
        add_number_member(out, "\"first\":", loop->first);
        add_number_member(out, "\"last\":", loop->last);
    }
    if (loop->entries) add_number_member(out, "\"entries\":", loop->entries);
    if (loop->has_threads) add_member(out, "\"threads\":", "true");
    add_time_unless_zero(out, "\"us\":", (int64_t)loop->ns);
    add_time_unless_zero(out, "\"busy_us\":", (int64_t)loop->busy);
    for (size_t part = 0; part < TIME_PARTS; part++) {
        int64_t most = part == PART_ASLEEP ? loop->parts[PART_PYTHON] : INT64_MAX;
        add_time_unless_zero(out, keys[part], loop->parts[part] < most ? loop->parts[part] : most);
    }
    add_durations(out, "\"times\":", loop->times, is_brief);
    add_durations(out, "\"latencies\":", loop->latencies, is_brief);
    close_list(out, "},");
}

static void add_cost(struct buffer *out, const struct cost *cost) {
    static const char *const states[] = {"\"running\"", "\"gil\"", "\"asleep\""};
    buffer_add_text(out, "{");
    if (cost->category) {
        add_text_member(out, "\"cat\":", category_text(cost->category, 0));
        add_text_member(out, "\"name\":", cost->name);
        add_text_member(out, "\"src\":", cost->src);
    } else {
        struct code_line at = tree_frame(cost->src)->at;
        const struct function *function = tree_function(at.function);
        char src[MAX_PATH_SIZE + 16];
        snprintf(src, sizeof src, "%s:%u", function->path ? function->path : "", at.line);
        add_member(out, "\"cat\":", states[cost->name]);
        add_string_member(out, "\"name\":", function->name);
        if (function->path) add_string_member(out, "\"src\":", src);
    }
    add_number_member(out, "\"count\":", cost->count);
    add_duration_member(out, "\"us\":", cost->ns);
    close_list(out, "},");
}

static void add_level(struct buffer *out, const struct level *level) {
    text_add_json(out, level->name);
    add_number_member(out, ":[", (uint64_t)level->low);
    add_number_member(out, "", (uint64_t)(level->mean + 0.5));
    json_unsigned(out, (uint64_t)level->high);
    buffer_add_text(out, "],");
}

static void add_held(struct buffer *out, const struct held_level *held, size_t lines) {
    text_add_json(out, held->device);
    add_number_member(out, ":{\"peak_bytes\":", held->peak);
    add_number_member(out, "\"bytes\":", held->bytes);
    buffer_add_text(out, "\"lines\":[");
    for (size_t i = 0; i < lines && held->lines[i].growth; i++) {
        add_number_member(out, "{\"bytes\":", held->lines[i].bytes);
        add_number_member(out, "\"growth\":", held->lines[i].growth);
        add_text_member(out, "\"src\":", held->lines[i].src);
        close_list(out, "},");
    }
    close_list(out, "]},");
}

void json_interval(const struct json_out *to, const struct interval *interval, bool is_brief) {
    struct buffer *out = to->text;
    size_t start = out->length;
    open_metadata(to, "mxprof_interval", to->pid);
    add_duration_member(out, "{\"from\":", since_origin(to, interval->from));
    add_duration_member(out, "\"until\":", since_origin(to, interval->until));
    add_time_unless_zero(out, "\"recorded_us\":", (int64_t)interval->recorded);
    add_time_unless_zero(out, "\"busy_us\":", (int64_t)earlier(interval->busy, interval->recorded));
    add_time_unless_zero(out, "\"in_calls_us\":", (int64_t)interval->in_calls);
    add_time_unless_zero(out, "\"calls_us\":", (int64_t)interval->calls);
    buffer_add_text(out, "\"loops\":[");
    for (size_t i = 0; i < interval->loop_count; i++) add_loop(out, &interval->loops[i], is_brief);
    close_list(out, "],\"costs\":[");
    for (size_t i = 0; i < earlier(interval->cost_count, is_brief ? BRIEF_COSTS : MAX_COSTS); i++)
        if (interval->costs[i].ns >= interval->costs[0].ns / WHOLE_TO_SMALLEST_COST)
            add_cost(out, &interval->costs[i]);
    close_list(out, "],\"counters\":{");
    for (size_t i = 0; i < MAX_LEVELS && interval->levels[i].name; i++)
        if (interval->levels[i].is_memory || !is_brief) add_level(out, &interval->levels[i]);
    close_list(out, "},\"held\":{");
    for (size_t i = 0; i < MAX_HELD_DEVICES; i++)
        if (interval->held[i].peak)
            add_held(out, &interval->held[i], is_brief ? BRIEF_LINES : GROWING_LINES);
    close_list(out, "}");
    close_with_check(out, start);
}

void json_excerpt(const struct json_out *to, const struct excerpt *excerpt, uint64_t now) {
    static const char *const reasons[] = {[WHY_QUIET] = "\"stall\"",
                                          [WHY_ERROR] = "\"error\"",
                                          [WHY_STALL] = "\"stall\"",
                                          [WHY_SLOW] = "\"slow\"",
                                          [WHY_LAST] = "\"last\""};
    struct buffer *out = to->text;
    bool is_just_last = excerpt->why == WHY_QUIET && excerpt->ns < STALL;
    open_metadata(to, "mxprof_excerpt", to->pid);
    add_member(out, "{\"why\":", reasons[is_just_last ? WHY_LAST : excerpt->why]);
    add_duration_member(out, "\"from\":", since_origin(to, excerpt->from));
    add_duration_member(out, "\"until\":", since_origin(to, earlier(excerpt->until, now)));
    if (excerpt->at && !is_just_last) {
        add_duration_member(out, "\"at\":", since_origin(to, excerpt->at));
        add_time_unless_zero(out, "\"us\":", (int64_t)excerpt->ns);
    }
    if (excerpt->why == WHY_SLOW) {
        add_loop_id(out, excerpt->loop);
        add_number_member(out, "\"index\":", excerpt->index);
    }
    close_list(out, "}},\n");
}
