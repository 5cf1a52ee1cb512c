/* This process's part of the file's tail: its state, its sums, and the spans still open. */
#include "base/json.h"
#include "write/timeline.h"

static void write_state(const struct timeline *timeline, const struct process_state *state,
                        const struct event_sink *sink) {
    static const char *const endings[] = {[END_NONE] = "null",
                                          [END_EXIT] = "\"exit\"",
                                          [END_EXCEPTION] = "\"exception\"",
                                          [END_OS_EXIT] = "\"os._exit\"",
                                          [END_EXEC] = "\"exec\"",
                                          [END_SIGNAL] = "\"signal\"",
                                          [END_LEFT] = "\"left\""};
    struct buffer *out = sink->out;
    /* trace_file.c recognises a process's lines by this beginning. */
    event_open_metadata(sink, "mxprof_process", sink->pid);
    buffer_add_text(out, "{\"stay\":");
    json_unsigned(out, timeline->stay.number);
    buffer_add_text(out, ",\"ended\":");
    buffer_add_text(out, endings[state->ending]);
    buffer_add_text(out, ",\"status\":");
    if (state->status < 0)
        buffer_add_text(out, "null");
    else
        json_integer(out, state->status);
    buffer_add_text(out, ",\"last_ts\":");
    json_time(sink, state->now);
    buffer_add_text(out, ",\"dropped_events\":");
    json_unsigned(out, state->dropped);
    buffer_add_text(out, ",\"lost_names\":");
    json_unsigned(out, texts_lost());
    buffer_add_text(out, ",\"skipped_operators\":");
    json_unsigned(out, timeline->stay.skipped + operators_abandoned(timeline, state->ending));
    buffer_add_text(out, timeline->stay.intake == INTAKE_FULL ? ",\"truncated\":true"
                                                              : ",\"truncated\":false");
    buffer_add_text(out, ",\"memory\":");
    memory_write_peaks(&timeline->memory, sink);
    buffer_add_text(out, "}");
    event_close(sink);
}

static void write_unfinished(const struct event_sink *sink, struct span span, uint64_t now) {
    span.flags |= FLAG_UNFINISHED;
    span_end_at(&span, now);
    if (span.tid) event_span(sink, &span);
}

static void write_running(const struct event_sink *sink, const struct op *op, uint64_t now) {
    struct span shown;
    if (op && operator_is_shown(op, &shown)) write_unfinished(sink, shown, now);
}

void timeline_write_tail(const struct timeline *timeline, const struct process_state *state,
                         struct buffer *tail) {
    struct event_sink sink = timeline->stay.sink;
    sink.out = tail;
    write_state(timeline, state, &sink);
    stay_write_sums(&timeline->stay, &sink);
    if (state->ending == END_LEFT) return; /* the open spans will end in the next file */

    for (size_t i = 0; i < timeline->track_count; i++) {
        const struct track *track = &timeline->tracks[i];
        for (size_t depth = track->depth; depth--;) {
            const struct open_span *open = &track->stack[depth];
            if (open->is_op)
                write_running(&sink, open->op, state->now);
            else
                write_unfinished(&sink, open->call, state->now);
        }
    }
    const struct suspended *calls;
    for (size_t position = 0; (calls = map_next(&timeline->suspended, &position));)
        for (size_t depth = calls->depth; depth--;)
            write_unfinished(&sink, calls->stack[depth].call, state->now);
    const void *open;
    for (size_t position = 0; (open = map_next(&timeline->async_ops, &position));)
        write_running(&sink, open, state->now);
    for (size_t position = 0; (open = map_next(&timeline->tasks, &position));)
        write_unfinished(&sink, *(const struct span *)open, state->now);
}
