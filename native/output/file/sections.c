#include "output/file/sections.h"

#include <errno.h>
#include <signal.h>
#include <unistd.h>

#include "output/json_members.h"

enum { SMALLEST_MAIN_SHARE = 32000, SMALLEST_HELPER_SHARE = 4000 };

#define FOR_EACH(section, sections)                                                                \
    for (struct section *section = (struct section *)(sections)->all.bytes,                        \
                        *end = section + (sections)->all.length / sizeof *section;                 \
         section < end; section++)

/* Most of the room is for the first process and those with steps. The others are helpers. */
static bool is_main(const struct section *section) {
    return section->has_steps || !section->recording;
}

static size_t room_of_helpers(size_t room) {
    return earlier(room / 4, 500 * 1000);
}

static size_t room_of_shared(size_t room) {
    return later(earlier(room / 8, 125 * 1000), SMALLEST_SHARED_SECTION);
}

static size_t share_among(size_t room, bool of_main, size_t count) {
    size_t all = of_main ? elapsed(room_of_helpers(room) + room_of_shared(room), room)
                         : room_of_helpers(room);
    size_t least = earlier(all / 2, of_main ? SMALLEST_MAIN_SHARE : SMALLEST_HELPER_SHARE);
    return later(all / later(count, 1), least) / 16 * 15; /* the rest is for padding */
}

size_t sections_share(const struct trace_file *file, bool has_steps, bool is_full) {
    bool of_main = has_steps || !file->recording || !is_full;
    size_t share = is_full ? file->shares[of_main] : 0;
    return share ? share : share_among(file_tail_room(file), of_main, 1 + !of_main);
}

/* Without a private table, a program that closes its descriptors loses its lock for a moment, and
 * some file systems have no locks. So the pid is asked too. */
static bool is_alive(const struct trace_file *file, const struct section *section) {
    int pid = (int)section->pid;
    return section->recording == file->recording ||
           recording_is_locked(file, section->recording, 1) ||
           (pid != getpid() && (kill(pid, 0) == 0 || errno == EPERM));
}

static struct section *find(const struct sections *sections, uint32_t recording) {
    FOR_EACH (section, sections)
        if (section->pid && section->recording == recording) return section;
    return NULL;
}

/* A living process writes its section again, so only the damage of an ended one is a loss. */
static bool survives_tear(struct sections *sections, struct section *section) {
    bool had_excerpts = section->excerpts.length, is_whole = section_verify(section);
    if (section->pid ? find(sections, section->recording) != NULL : sections->shared.is_full)
        return false; /* the write had moved it */
    bool has_lost = is_whole ? had_excerpts && !section->excerpts.length : section->is_full;
    sections->has_lost_spans |= has_lost && !section->is_alive;
    return is_whole;
}

void sections_read(struct sections *sections, struct slice text, bool is_torn) {
    for (struct section section; section_take(&text, &section);) {
        section.is_alive = section.pid && is_alive(sections->file, &section);
        sections->is_full |= section.is_full;
        if (is_torn && !survives_tear(sections, &section)) continue;
        if (section.pid)
            buffer_add(&sections->all, &section, sizeof section);
        else
            sections->shared = section;
    }
}

/* One without a pid is gone. */
static void remove_section(struct section *section) {
    buffer_free(&section->added);
    *section = (struct section){.is_alive = true};
}

bool sections_copy_ended(const struct sections *sections, struct buffer *body) {
    size_t length = body->length;
    FOR_EACH (section, sections)
        if (!section->is_alive && !sections->is_full) section_write(section, body);
    return body->length > length;
}

void sections_remove_ended(struct sections *sections) {
    FOR_EACH (section, sections)
        if (!section->is_alive && !sections->is_full) remove_section(section);
}

struct fitting {
    struct sections *sections;
    struct section *own;
    size_t room;
    size_t lengths[2]; /* of the helpers' sections, and of the main ones */
    struct text_sums sums, *own_sums;
};

static void count_length(struct fitting *fitting, const struct section *section, int sign) {
    if (section->pid) fitting->lengths[is_main(section)] += (size_t)sign * section_length(section);
}

static size_t length_with(const struct fitting *fitting, size_t least_shared) {
    /* More than it takes today, since its numbers may grow when no room is left. */
    size_t shared = SHARED_HEAD_BYTES + fitting->sums.length * 33 / 32;
    return fitting->lengths[0] + fitting->lengths[1] + later(shared, least_shared);
}

static void read_sums(struct fitting *fitting) {
    fitting->sums.limit = SIZE_MAX / 2;
    text_sums_add(&fitting->sums, fitting->sections->shared.ledger, false, NULL);
    text_sums_subtract(&fitting->sums, &fitting->sections->file->shared);
    fitting->sums.dropped += fitting->sections->has_lost_spans;
}

static void share(struct fitting *fitting, struct section *section) {
    struct text_sums *copy = section == fitting->own ? fitting->own_sums : NULL;
    count_length(fitting, section, -1);
    size_t left = elapsed(fitting->lengths[0] + fitting->lengths[1], fitting->room);
    fitting->sums.limit =
        elapsed(SHARED_HEAD_BYTES, earlier(left, room_of_shared(fitting->room))) * 32 / 33;
    text_sums_add(&fitting->sums, section->ledger, false, copy);
    text_sums_add(&fitting->sums, (struct slice){section->added.bytes, section->added.length},
                  false, copy);
    text_sums_add(&fitting->sums, section->excerpts, false, copy);
    remove_section(section);
}

static void drop_excerpts(struct fitting *fitting, struct section *section) {
    if (section->excerpts.length < 2 * SMALLEST_TEXT_SUMS) return;
    count_length(fitting, section, -1);
    section_drop_excerpts(section);
    count_length(fitting, section, 1);
}

static bool is_tight(const struct fitting *fitting) {
    return length_with(fitting, room_of_shared(fitting->room)) > fitting->room;
}

static bool has_too_many_helpers(const struct fitting *fitting) {
    return fitting->lengths[0] > room_of_helpers(fitting->room) && fitting->sections->is_full;
}

static bool crowds_out_own(const struct fitting *fitting) {
    return length_with(fitting, SMALLEST_SHARED_SECTION) > fitting->room ||
           (!is_main(fitting->own) && has_too_many_helpers(fitting));
}

/* Gives up what matters least until they fit. The oldest come first. */
static void fit(struct fitting *fitting) {
    const struct sections *sections = fitting->sections;
    struct section *own = fitting->own;
    FOR_EACH (section, sections)
        if (!section->is_alive && !is_main(section) &&
            (is_tight(fitting) || has_too_many_helpers(fitting)))
            share(fitting, section);
    /* A living one loses them only until its next write. */
    FOR_EACH (section, sections)
        if (section->is_alive && section != own && is_main(own) && is_tight(fitting) &&
            section_length(section) > sections->file->shares[is_main(section)] / 15 * 16)
            drop_excerpts(fitting, section);
    FOR_EACH (section, sections)
        if (!section->is_alive && is_main(own) && is_tight(fitting))
            drop_excerpts(fitting, section);
    FOR_EACH (section, sections)
        if (!section->is_alive && is_main(own) && section->recording && is_tight(fitting))
            share(fitting, section);
    if (crowds_out_own(fitting)) drop_excerpts(fitting, own);
    if (crowds_out_own(fitting)) share(fitting, own);
}

static void write_shared(const struct text_sums *sums, struct buffer *out) {
    struct buffer text = {0};
    struct json_out to = {.text = &text};
    open_metadata(&to, "mxprof_process", 0);
    buffer_add_text(&text, "{\"stay\":0,\"ended\":\"exit\",\"truncated\":true,");
    add_number_member(&text, "\"processes\":", sums->recordings);
    add_number_member(&text, "\"dropped_events\":", sums->dropped);
    add_number_member(&text, "\"skipped_operators\":", sums->skipped);
    close_list(&text, "}},\n");
    open_metadata(&to, "mxprof_info", 0);
    buffer_add_text(&text, "{\"role\":\"others\"}},\n");
    text_sums_write(sums, 0, &text);
    section_write(&(struct section){.ledger = {text.bytes, text.length}}, out);
    out->failed |= text.failed;
    buffer_free(&text);
}

static struct section *replace_own(struct sections *sections, const struct buffer *text,
                                   struct tail_part part) {
    const struct trace_file *file = sections->file;
    if (!find(sections, file->recording))
        buffer_add(&sections->all, &(struct section){.pid = 1, .recording = file->recording},
                   sizeof(struct section));
    struct section *own = find(sections, file->recording);
    if (!own) return NULL;
    *own = (struct section){
        (uint32_t)getpid(),
        file->recording,
        true,
        part.has_steps,
        .is_full = part.is_full || file->has_refused_body,
        .ledger = {text->bytes + part.excerpt_length, text->length - part.excerpt_length},
        .excerpts = {text->bytes, part.excerpt_length}};
    if (!own->is_full) own->whole = own->ledger;
    buffer_add(&own->added, file->refused_description.bytes, file->refused_description.length);
    text_sums_write(&file->refused, own->pid, &own->added);
    sections->is_full |= own->is_full;
    return own;
}

/* Those that have ended keep one share between them, and one helper more may come at any time. */
static void find_shares(const struct sections *sections, size_t room) {
    size_t counts[2] = {1, 0}, has_ended = 0;
    FOR_EACH (section, sections) {
        if (!section->pid || section->recording == sections->file->recording) continue;
        counts[is_main(section)] += section->is_alive;
        has_ended |= !section->is_alive && is_main(section);
    }
    sections->file->shares[false] = share_among(room, false, counts[false] + 1);
    sections->file->shares[true] = share_among(room, true, counts[true] + has_ended + 1);
}

bool sections_write(struct sections *sections, const struct buffer *own, struct tail_part part,
                    size_t room, struct text_sums *shared, struct buffer *out) {
    struct fitting fitting = {sections, replace_own(sections, own, part), room, .own_sums = shared};
    out->failed |= sections->all.failed || !fitting.own;
    size_t usual_room = earlier(room, file_tail_room(sections->file));
    if (sections->is_full) fitting.room = usual_room;
    find_shares(sections, usual_room);
    FOR_EACH (section, sections) count_length(&fitting, section, 1);
    read_sums(&fitting);
    if (fitting.own) fit(&fitting);

    FOR_EACH (section, sections) {
        if (section->pid) section_write(section, out);
        remove_section(section);
    }
    bool has_shared = fitting.sums.recordings || fitting.sums.dropped;
    if (has_shared) write_shared(&fitting.sums, out);
    text_sums_clear(&fitting.sums);
    buffer_free(&sections->all);
    return sections->is_full || has_shared;
}
