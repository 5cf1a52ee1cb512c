#include "output/file/text_sums.h"

#include "base/hash.h"
#include "output/json_members.h"

/* All of a row's line but its keys, with the longest numbers. */
enum { ROW_BYTES = 150, LAST_ROWS_BYTES = 3 * (ROW_BYTES + 40) };
enum detail { WITH_LAYER, WITH_LINE, WITH_NAME, WITH_CATEGORY, WITH_NOTHING };

struct row {
    uint64_t hash, count, ns;
    size_t length;
    char keys[];
};

static void add_key(struct buffer *keys, struct slice line, const char *key) {
    struct slice member = line_member(line, key);
    buffer_add(keys, member.bytes, member.length);
    if (member.length) buffer_add_text(keys, ",");
}

/* `line` begins at the category. */
static void find_keys(struct buffer *keys, struct slice line, enum detail detail) {
    static const char *const flags[] = {"\"backward\":",      "\"async\":", "\"launch_only\":",
                                        "\"communication\":", "\"kind\":",  "\"replaces\":"};
    struct slice own = slice_before(line, "\"waited_for\":");
    keys->length = 0;
    add_key(keys, own, "\"cat\":");
    struct slice category = {keys->bytes, keys->length};
    bool is_step = slice_has(category, ":\"step\",");
    if (detail > WITH_CATEGORY && !is_step && !slice_has(category, ":\"operator\",")) {
        keys->length = 0;
        buffer_add_text(keys, "\"cat\":\"(others)\",");
    }
    if (detail <= WITH_NAME || is_step)
        add_key(keys, own, "\"name\":");
    else
        buffer_add_text(keys, "\"name\":\"(others)\",");
    if (detail <= WITH_LINE) add_key(keys, own, "\"src\":");
    if (detail <= WITH_LAYER) add_key(keys, own, "\"layer\":");
    if (detail <= WITH_NAME) add_key(keys, own, "\"custom\":");
    if (detail <= WITH_NAME) add_key(keys, line, "\"error\":");
    for (size_t i = 0; detail <= WITH_CATEGORY && i < sizeof flags / sizeof *flags; i++)
        add_key(keys, own, flags[i]);
}

static void add_to_row(struct text_sums *sums, uint64_t hash, const struct buffer *keys,
                       uint64_t count, uint64_t ns) {
    struct row *row = map_obtain(&sums->rows, hash, sizeof *row + keys->length);
    if (!row) return;
    if (!row->hash) {
        *row = (struct row){hash, 0, 0, keys->length};
        memcpy(row->keys, keys->bytes, keys->length);
        sums->length += ROW_BYTES + keys->length;
    }
    row->count += count;
    row->ns += ns;
}

/* Finer rows stop earlier, and so do those that the summary needs least. */
static bool has_room(const struct text_sums *sums, const struct buffer *keys, enum detail detail) {
    static const size_t eighths[] = {4, 5, 7, 8};
    struct slice category = {keys->bytes, earlier(keys->length, sizeof "\"cat\":\"operator\"")};
    bool is_essential = slice_has(category, "\"operator\"") ||
                        slice_has(category, "\"blocking\"") || slice_has(category, "\"data\"") ||
                        slice_has(category, "\"step\"");
    if (detail == WITH_NOTHING) return true;
    size_t most = later(sums->limit, SMALLEST_TEXT_SUMS) - LAST_ROWS_BYTES;
    if (detail < WITH_NAME || !is_essential) most = elapsed(2 * SMALLEST_TEXT_SUMS, most);
    most = most / 8 * eighths[detail] / (is_essential ? 1 : 2);
    return sums->length + ROW_BYTES + keys->length <= most;
}

static void add_line(struct text_sums *sums, struct slice line, enum detail detail,
                     struct text_sums *copy, struct buffer *keys) {
    bool is_sum = line_is_metadata(line, "mxprof_totals");
    uint64_t count = is_sum ? line_number(line, "\"count\":") : 1;
    uint64_t ns = line_number(line, is_sum ? "\"total_us\":" : "\"dur\":"), hash;
    size_t start = slice_before(line, "\"cat\":").length;
    line = (struct slice){line.bytes + start, line.length - start};
    do {
        find_keys(keys, line, detail);
        hash = hash_bytes(0, keys->bytes, keys->length) | 1;
    } while (!map_get(&sums->rows, hash) && !has_room(sums, keys, detail++));
    add_to_row(sums, hash, keys, count, ns);
    if (copy) add_to_row(copy, hash, keys, count, ns);
}

static void add_process(struct text_sums *sums, struct slice line) {
    line = slice_before(line, "\"memory\":");
    sums->recordings += slice_has(line, "\"processes\":") ? line_number(line, "\"processes\":") : 1;
    sums->dropped += line_number(line, "\"dropped_events\":");
    sums->skipped += line_number(line, "\"skipped_operators\":");
}

void text_sums_add(struct text_sums *sums, struct slice text, bool keeps_layers,
                   struct text_sums *copy) {
    static const char span[] = "{\"ph\":\"X\"";
    struct buffer keys = {0};
    for (struct slice line; (line = slice_take_line(&text)).length;) {
        bool is_span =
            slice_has((struct slice){line.bytes, earlier(line.length, sizeof span)}, span);
        if (is_span ? !slice_has(line, "\"unfinished\":") : line_is_metadata(line, "mxprof_totals"))
            add_line(sums, line, keeps_layers ? WITH_LAYER : WITH_LINE, copy, &keys);
        if (!line_is_metadata(line, "mxprof_process")) continue;
        add_process(sums, line);
        if (copy) add_process(copy, line);
    }
    buffer_free(&keys);
}

/* After a damaged write, what was added may be gone. */
void text_sums_subtract(struct text_sums *sums, const struct text_sums *part) {
    const struct row *own;
    for (size_t position = 0; (own = map_next(&part->rows, &position));) {
        struct row *row = map_get(&sums->rows, own->hash);
        if (!row) continue;
        row->ns = elapsed(own->ns, row->ns);
        if ((row->count = elapsed(own->count, row->count))) continue;
        sums->length -= ROW_BYTES + row->length;
        heap_free(map_remove(&sums->rows, own->hash));
    }
    sums->recordings = elapsed(part->recordings, sums->recordings);
    sums->dropped = elapsed(part->dropped, sums->dropped);
    sums->skipped = elapsed(part->skipped, sums->skipped);
}

void text_sums_write(const struct text_sums *sums, uint32_t pid, struct buffer *out) {
    const struct row *row;
    for (size_t position = 0; (row = map_next(&sums->rows, &position));) {
        size_t start = out->length;
        open_metadata(&(struct json_out){out, pid, 0, 0}, "mxprof_totals", pid);
        buffer_add_text(out, "{");
        buffer_add(out, row->keys, row->length);
        add_number_member(out, "\"count\":", row->count);
        add_duration_member(out, "\"total_us\":", row->ns);
        close_with_check(out, start);
    }
}

void text_sums_clear(struct text_sums *sums) {
    map_clear(&sums->rows, heap_free);
    *sums = (struct text_sums){0};
}
