#include "output/tail.h"

/* Of the share, in sixteenths, the most that each part takes. The excerpts get what is left. */
enum { OF_PROCESS = 2, OF_INTERVALS = 4, OF_OPEN = 1, OF_FRAMES = 1, OF_SUMS = 5, SIXTEENTHS = 16 };
enum { USUAL_EVENT_BYTES = 400, SMALLEST_EVENT_BYTES = 200, OWNER_BYTES = 2000 };
/* With less room than this for whole intervals, brief ones tell more. */
enum { ENOUGH_INTERVALS = 32, LEAST_INTERVAL_BYTES = 20000, LEAST_SUM_BYTES = 1500 };

static size_t share_of(const struct tail *tail) {
    return sections_share(tail->file, tail->has_steps, tail->truncated_at);
}

size_t tail_usual_capacity(const struct tail *tail) {
    return share_of(tail) / 2 / USUAL_EVENT_BYTES;
}

/* The latest are kept, but a pool's routine end of its workers displaces no other death. */
void tail_add_death(struct tail *tail, const struct child_death *death) {
    struct child_death *deaths = tail->deaths, *least = deaths;
    if (tail->death_count < KEPT_DEATHS)
        least = &deaths[tail->death_count++];
    else
        for (struct child_death *own = deaths; own < deaths + KEPT_DEATHS; own++)
            if (own->is_by_parent == least->is_by_parent ? own->time < least->time
                                                         : own->is_by_parent)
                least = own;
    if (!least->pid || least->is_by_parent || !death->is_by_parent) *least = *death;
}

void tail_add_out_of_memory(struct tail *tail, const struct out_of_memory *failure) {
    struct json_out out = tail->body->out;
    out.text = &tail->out_of_memory;
    if (out.text->length) return;
    tail->out_of_memory_stack = failure->origin.stack;
    json_out_of_memory(&out, failure, true, earlier(share_of(tail) / OWNER_BYTES, MAX_OWNERS));
}

/* A part of the text, which may be written several times before it fits. */
struct part {
    struct buffer text, notes;
    size_t most;
    struct json_writer writer;
    struct json_notes own_notes;
};

static size_t length_of(const struct part *part) {
    return part->text.length + part->notes.length;
}

/* While the body is open, the notes go there, and are written once. */
static void restart(struct part *part, const struct tail *tail, size_t note_room) {
    struct json_notes *notes = &part->own_notes;
    part->text.length = part->notes.length = 0;
    part->writer = *tail->body;
    part->writer.out.text = &part->text;
    if (tail->is_body_open) return;
    json_notes_forget(notes);
    notes->text = &part->notes;
    notes->body = tail->body->notes;
    notes->room = note_room;
    part->writer.notes = notes;
}

static void append(struct buffer *text, const struct buffer *more) {
    buffer_add(text, more->bytes, more->length);
    text->failed |= more->failed;
}

static void take(struct buffer *text, const struct part *part) {
    append(text, &part->text);
    append(text, &part->notes);
}

static void write_process(struct part *part, const struct tail *tail, const struct memory *memory,
                          const struct process_state *state, size_t most) {
    struct owner_limits limits = {MAX_OWNERS, SIZE_MAX, json_describe_stack, &part->writer};
    do {
        restart(part, tail, most / 2);
        if (!limits.count) limits.text_length = later(most, OWNER_BYTES / 2);
        json_process(&part->writer.out, state, memory, &limits);
    } while (length_of(part) > most && limits.count && (limits.count /= 2, true));
}

static void write_open_span(void *context, const struct span *span) {
    struct part *part = context;
    struct cause causes[MAX_CAUSES];
    struct event event = event_of_span(span, NULL, causes);
    if (part->text.length <= part->most) json_write(&part->writer, &event);
}

static void write_open(struct part *part, const struct tail *tail, const struct timeline *timeline,
                       const struct process_state *state, size_t share) {
    restart(part, tail, share * OF_FRAMES / SIXTEENTHS);
    part->most = share * OF_OPEN / SIXTEENTHS / 2;
    const struct json_out *out = &part->writer.out;
    if (tail->paused_from) json_pause(out, tail->paused_from, tail->truncated_at);
    if (timeline->paused_at) json_pause(out, later(timeline->paused_at, tail->not_before), 0);
    /* After a move, the open spans will end in the next file. */
    if (state->ending != END_LEFT) timeline_visit_open(timeline, state->now, write_open_span, part);
    part->most *= 2;
    const struct stack_sample *sample;
    for (size_t position = 0; (sample = map_next(&timeline->samples, &position));) {
        struct stack_sample so_far = *sample;
        so_far.end = later(state->now, sample->start);
        struct event event = event_of_sample(so_far, tail->not_before);
        if (part->text.length <= part->most || sample->tid == timeline->pid)
            json_write(&part->writer, &event);
    }
    for (size_t i = 0; i < tail->death_count; i++)
        if (part->text.length <= part->most || !tail->deaths[i].is_by_parent)
            json_child_death(out, &tail->deaths[i]);
    json_describe_stack(&part->writer, tail->out_of_memory_stack);
    append(&part->text, &tail->out_of_memory);
}

static void write_intervals(struct part *part, struct tail *tail, size_t most) {
    struct intervals *intervals = &tail->intervals;
    struct interval *open = heap_take(sizeof *open);
    if (!open) return;
    intervals_copy_open(intervals, open);
    for (bool is_brief = false;;) {
        restart(part, tail, 0);
        for (size_t i = 0; i < intervals->count; i++)
            json_interval(&part->writer.out, intervals->closed[i], is_brief);
        if (open->until > open->from) json_interval(&part->writer.out, open, is_brief);
        size_t fitting = (intervals->count + 1) * most / later(length_of(part), 1);
        if (length_of(part) <= most) break;
        if (fitting < ENOUGH_INTERVALS && !is_brief) {
            is_brief = true;
        } else if (intervals->count > 1) {
            intervals_limit(intervals, elapsed(1, fitting));
        } else if (intervals->count && open->until > open->from) {
            struct interval copy = *intervals->closed[0];
            interval_join(&copy, open);
            restart(part, tail, 0);
            json_interval(&part->writer.out, &copy, true);
            break;
        } else {
            break;
        }
    }
    heap_free(open);
}

static void write_sums(struct part *part, struct tail *tail, size_t most) {
    struct sums *sums = &tail->sums;
    size_t excess;
    do {
        restart(part, tail, most / 3);
        const struct sum *sum;
        for (size_t position = 0; (sum = map_next(&sums->rows, &position));)
            json_write_sum(&part->writer, *sum);
        excess = sums->rows.count * elapsed(most, length_of(part)) / later(length_of(part), 1);
    } while (length_of(part) > most && sums_coarsen(sums, excess + sums->rows.count / 8 + 1));
}

static void write_events(struct part *part, const struct excerpts *excerpts,
                         const struct event_list *list) {
    for (const struct kept_event *kept = list->first; kept; kept = kept->next) {
        struct event event = kept->event;
        /* An arrow needs the call at its start. */
        if (event.kind == EVENT_SPAN && event.flow &&
            event.span->flow_start < excerpts_whole_from(excerpts, &event))
            event.flow = 0;
        json_write(&part->writer, &event);
    }
}

/* The latest events come last, since all that is before them seldom changes. */
static void write_excerpts(struct part *part, const struct tail *tail, uint64_t now, size_t most) {
    const struct excerpts *excerpts = &tail->excerpts;
    restart(part, tail, most / 4);
    if (!excerpts->older.count && !excerpts->recent.count) return;
    part->own_notes.text = &part->text;
    part->own_notes.stack_text_room = most / 16;
    write_events(part, excerpts, &excerpts->older);
    for (size_t i = 0; i < excerpts->count; i++)
        json_excerpt(&part->writer.out, &excerpts->chosen[i], now);
    json_excerpt(&part->writer.out,
                 &(struct excerpt){.why = WHY_LAST, .from = excerpts->recent_from, .until = now},
                 now);
    write_events(part, excerpts, &excerpts->recent);
}

/* What the excerpts let go of adds to the sums, which leaves the excerpts less. */
static void write_sums_and_excerpts(struct part *sums, struct part *events, struct tail *tail,
                                    uint64_t now, size_t share, size_t room) {
    struct excerpts *excerpts = &tail->excerpts;
    size_t sum_room =
        later(earlier(share * OF_SUMS / SIXTEENTHS, room), later(share / 8, LEAST_SUM_BYTES));
    for (size_t capacity = excerpts->capacity;;) {
        excerpts_limit(excerpts, capacity);
        write_sums(sums, tail, sum_room);
        size_t most = elapsed(length_of(sums), room);
        write_excerpts(events, tail, now, most);
        size_t count = excerpts->older.count + excerpts->recent.count;
        size_t each =
            count ? later(length_of(events) / count, SMALLEST_EVENT_BYTES) : USUAL_EVENT_BYTES;
        size_t fitting = most / each * 15 / 16;
        if (length_of(events) <= most) {
            excerpts->capacity = fitting;
            return;
        }
        capacity = earlier(fitting, capacity * 15 / 16);
    }
}

struct tail_part tail_write(struct tail *tail, const struct timeline *timeline,
                            struct process_state state, struct buffer *text) {
    struct tail_part written = {.has_steps = tail->has_steps};
    struct part *parts = heap_take(3 * sizeof *parts), *events = &parts[1], *process = &parts[2];
    if (!parts) return text->failed = true, written;
    struct buffer rest = {0};
    size_t share = share_of(tail), of_process = share * OF_PROCESS / SIXTEENTHS;
    state.has_shared_rows = tail->sums.has_shared_rows;
    write_process(process, tail, &timeline->memory, &state, of_process);
    append(&rest, &tail->description);
    if (tail->truncated_at) {
        intervals_advance(&tail->intervals, state.now);
        size_t least = earlier(share / 2, LEAST_INTERVAL_BYTES);
        write_intervals(parts, tail, later(share * OF_INTERVALS / SIXTEENTHS, least));
        take(&rest, parts);
    }
    write_open(parts, tail, timeline, &state, share);
    take(&rest, parts);
    write_sums_and_excerpts(parts, events, tail, state.now, share,
                            elapsed(length_of(process) + rest.length, share));
    if (state.has_shared_rows != tail->sums.has_shared_rows) {
        state.has_shared_rows = true;
        write_process(process, tail, &timeline->memory, &state, of_process);
    }

    /* The excerpts are the bulk of it, and are not copied. */
    *text = events->text;
    events->text = (struct buffer){0};
    written.excerpt_length = text->length;
    written.is_full = tail->truncated_at;
    take(text, process);
    append(text, &rest);
    take(text, parts);
    buffer_free(&rest);
    for (struct part *part = parts; part < parts + 3; part++) {
        buffer_free(&part->text);
        buffer_free(&part->notes);
        if (part->own_notes.text) json_notes_forget(&part->own_notes);
    }
    heap_free(parts);
    return written;
}

void tail_clear(struct tail *tail) {
    excerpts_clear(&tail->excerpts);
    intervals_clear(&tail->intervals);
    sums_clear(&tail->sums);
    buffer_free(&tail->description);
    buffer_free(&tail->out_of_memory);
    memset(tail, 0, sizeof *tail);
}
