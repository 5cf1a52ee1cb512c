#include "output/file/section.h"

#include "base/hash.h"
#include "output/file/text_sums.h"
#include "output/json_members.h"

enum { CHECKSUM_BYTES = 176, PADDING_SHARE = 32, EXCERPTS_TO_THEIR_SUMS = 4, HASH_BITS = 50 };
static const char ENDING[] = "},\n";

static struct slice between(const char *start, const char *end) {
    return (struct slice){start, (size_t)(end - start)};
}

bool section_take(struct slice *text, struct section *section) {
    struct slice line;
    do {
        if (!(line = slice_take_line(text)).length) return false;
    } while (!line_is_metadata(line, "mxprof_process"));
    *section = (struct section){.pid = (uint32_t)line_number(line, "\"pid\":"),
                                .recording = (uint32_t)line_number(line, "\"stay\":")};
    const char *start = line.bytes;
    struct slice rest = *text, checksums = {0};
    while ((line = slice_take_line(&rest)).length && !line_is_metadata(line, "mxprof_process")) {
        if (!checksums.length && line_is_metadata(line, "mxprof_checksum")) checksums = line;
        *text = rest;
    }
    section->whole = section->ledger = between(start, text->bytes);
    if (!(section->is_full = checksums.length)) return true;
    section->ledger = between(start, checksums.bytes);
    section->excerpts = between(checksums.bytes + checksums.length, text->bytes);
    section->has_steps = line_number(checksums, "\"steps\":");
    return true;
}

/* agent/trace/formats/torn_tail.py computes the same. */
static uint64_t checksum_of(struct slice text) {
    return hash_bytes(0, text.bytes, text.length) >> (64 - HASH_BITS);
}

bool section_verify(struct section *section) {
    if (!section->is_full) return false;
    struct slice line =
        between(section->ledger.bytes + section->ledger.length, section->excerpts.bytes);
    section->excerpts.length = earlier(section->excerpts.length, line_number(line, "\"bytes\":"));
    if (checksum_of(section->excerpts) != line_number(line, "\"excerpts\":"))
        section->excerpts.length = 0;
    section->whole.length = 0;
    return checksum_of(section->ledger) == line_number(line, "\"ledger\":");
}

void section_drop_excerpts(struct section *section) {
    struct text_sums sums = {.limit = section->excerpts.length / EXCERPTS_TO_THEIR_SUMS};
    text_sums_add(&sums, section->excerpts, true, NULL);
    text_sums_write(&sums, section->pid, &section->added);
    text_sums_clear(&sums);
    section->whole.length = section->excerpts.length = 0;
}

/* Lengths change in steps, so that what follows seldom moves, and need not be written again. */
static size_t padded(size_t length) {
    size_t step = 1;
    while (2 * step <= length / PADDING_SHARE) step *= 2;
    return (length + step - 1) / step * step;
}

static size_t ledger_length(const struct section *section) {
    return padded(section->ledger.length + section->added.length + CHECKSUM_BYTES);
}

size_t section_length(const struct section *section) {
    return section->whole.length ? section->whole.length
                                 : ledger_length(section) + padded(section->excerpts.length);
}

/* Its `mxprof_info` may come again further down, and the last one holds. */
static void write_ledger(const struct section *section, struct buffer *out) {
    struct slice rest = section->ledger, first = slice_take_line(&rest);
    buffer_add(out, first.bytes, first.length);
    buffer_add(out, section->added.bytes, section->added.length);
    buffer_add(out, rest.bytes, rest.length);
    out->failed |= section->added.failed;
}

void section_write(const struct section *section, struct buffer *out) {
    if (section->whole.length) {
        buffer_add(out, section->whole.bytes, section->whole.length);
        return;
    }
    size_t start = out->length, ending = sizeof ENDING - 1;
    struct slice excerpts = section->excerpts;
    write_ledger(section, out);
    size_t place = out->length, after = start + ledger_length(section);
    buffer_add_spaces(out, elapsed(place, after));
    if (excerpts.length > ending) {
        buffer_add(out, excerpts.bytes, excerpts.length - ending);
        buffer_add_spaces(out, padded(excerpts.length) - excerpts.length);
        buffer_add_text(out, ENDING);
    }
    if (out->failed) return;

    struct buffer line = {0};
    open_metadata(&(struct json_out){&line, section->pid, 0, 0}, "mxprof_checksum", section->pid);
    add_number_member(
        &line, "{\"ledger\":", checksum_of((struct slice){out->bytes + start, place - start}));
    add_number_member(&line, "\"excerpts\":",
                      checksum_of((struct slice){out->bytes + after, out->length - after}));
    add_number_member(&line, "\"bytes\":", out->length - after);
    add_number_member(&line, "\"steps\":", section->has_steps);
    close_list(&line, "}");
    if (!(out->failed = line.failed)) memcpy(out->bytes + place, line.bytes, line.length);
    memcpy(out->bytes + after - ending, ENDING, ending);
    buffer_free(&line);
}
