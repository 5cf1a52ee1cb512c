#include "output/file/trace_file.h"

#include <errno.h>
#include <unistd.h>

#include "base/heap.h"
#include "output/json_events.h"

enum { COMPARED_AT_ONCE = 4096 };

/* Spaces cover what is left of the old tail, so that one write does it all. */
static void pad(struct buffer *text, size_t wanted) {
    buffer_add_spaces(text, elapsed(text->length, wanted));
}

struct change {
    struct cursor before, after;
    struct buffer old_bytes;
    struct buffer *bytes; /* that replace them */
    struct buffer tail;
    struct text_sums shared;
    bool is_full;
};

/* Each process stops one event past the body's limit, and several may pass it at once. */
static bool has_room(const struct trace_file *file, const struct change *change, size_t length) {
    enum { EVENT_WITH_NEW_STACK = 8000 };
    uint64_t end = change->before.body_end + length, room = file_tail_room(file);
    uint64_t excess = later(room / 8, earlier(room / 4, EVENT_WITH_NEW_STACK));
    return !file->has_refused_body && end <= file_body_limit(file) + excess &&
           end + change->old_bytes.length + SMALLEST_SHARED_SECTION <= file->max_size;
}

/* No sum stands for these, and they need no other line. */
static bool is_description(struct slice line) {
    return line_is_metadata(line, "mxprof_info") || line_is_metadata(line, "process_name") ||
           line_is_metadata(line, "mxprof_paused") || line_is_metadata(line, "mxprof_child");
}

static void refuse(struct trace_file *file, struct buffer *body) {
    struct slice text = {body->bytes, body->length};
    file->refused.limit = file_tail_room(file) / 16;
    text_sums_add(&file->refused, text, true, NULL);
    for (struct slice line; (line = slice_take_line(&text)).length;)
        if (is_description(line) &&
            file->refused_description.length < file->refused.limit + line.length)
            buffer_add(&file->refused_description, line.bytes, line.length);
    body->length = 0;
    file->has_refused_body = true;
}

/* Leaves the bytes to append in `change->bytes`. */
static void encode_body(struct trace_file *file, struct change *change, struct buffer *body) {
    change->after = change->before;
    change->bytes = file->compressed ? &file->scratch : body;
    file->scratch.length = 0;
    if (file->compressed) gzip_add_compressed(change->bytes, &change->after.sum, body);
    change->after.body_end += change->bytes->length;
}

static bool read_old_tail(const struct trace_file *file, struct change *change) {
    struct stat status;
    if (fstat(file->descriptor.number, &status) != 0 || !cursor_read(file, &change->before))
        return false;
    bool is_removed = !status.st_nlink && !file->is_window;
    errno = is_removed ? ENOENT : EILSEQ;
    if (is_removed || (uint64_t)status.st_size < change->before.body_end) return false;
    size_t length = (size_t)status.st_size - change->before.body_end;
    if (!buffer_reserve(&change->old_bytes, length) ||
        !file_read(file, change->old_bytes.bytes, length, change->before.body_end))
        return false;
    change->old_bytes.length = length;
    return true;
}

static bool prepare(const struct write_request *request, struct change *change, struct buffer *body,
                    const struct buffer *own_tail) {
    struct trace_file *file = request->file;
    if (!read_old_tail(file, change)) return false;
    struct buffer unpacked = {0}, *old = file->compressed ? &unpacked : &change->old_bytes;
    if (file->compressed) gzip_read_ending(&unpacked, &change->old_bytes);
    struct sections sections = {.file = file};
    sections_read(&sections, (struct slice){old->bytes, old->length},
                  change->before.state == DIRTY);

    size_t own_length = body->length;
    /* The sections of processes that have ended need no more rewriting. */
    bool retires = sections_copy_ended(&sections, body);
    encode_body(file, change, body);
    if (retires && (change->after.body_end > file_body_limit(file) ||
                    !has_room(file, change, change->bytes->length))) {
        retires = false;
        body->length = own_length;
        encode_body(file, change, body);
    }
    if (retires) sections_remove_ended(&sections);
    if (body->length && !has_room(file, change, change->bytes->length)) {
        refuse(file, body);
        encode_body(file, change, body);
    }

    json_footer(&change->tail);
    uint64_t room = elapsed(change->after.body_end + change->tail.length, file->max_size);
    change->tail.length = 0;
    if (file->compressed) room = elapsed(gzip_ending_overhead(room), room);
    change->is_full =
        sections_write(&sections, own_tail, request->part, room, &change->shared, &change->tail);
    json_footer(&change->tail);
    buffer_free(&unpacked);
    if (file->compressed) {
        gzip_add_ending(change->bytes, change->after.sum, &change->tail);
    } else {
        if (body->length) buffer_add(body, change->tail.bytes, change->tail.length);
        if (!body->length) change->bytes = &change->tail;
        pad(change->bytes, change->old_bytes.length);
    }
    errno = ENOMEM;
    return !body->failed && !own_tail->failed && !change->tail.failed && !change->bytes->failed;
}

static bool is_unchanged(const struct buffer *bytes, const struct buffer *old, size_t at) {
    size_t length = earlier(COMPARED_AT_ONCE, bytes->length - at);
    return at + length <= old->length && memcmp(bytes->bytes + at, old->bytes + at, length) == 0;
}

/* Most of a full file's tail is as it was. */
static bool write_changes(const struct trace_file *file, uint64_t offset,
                          const struct buffer *bytes, const struct buffer *old) {
    for (size_t start = 0, end; start < bytes->length; start = end + COMPARED_AT_ONCE) {
        for (end = start; end < bytes->length && !is_unchanged(bytes, old, end);)
            end = earlier(end + COMPARED_AT_ONCE, bytes->length);
        if (!file_write(file, bytes->bytes + start, end - start, offset + start)) return false;
    }
    return true;
}

static bool cut_at(const struct trace_file *file, uint64_t size) {
    return ftruncate(file->descriptor.number, (off_t)size) == 0;
}

static bool apply(struct trace_file *file, const struct change *change) {
    const struct buffer *bytes = change->bytes, *old = &change->old_bytes;
    uint64_t offset = change->before.body_end;
    if (!cursor_write(file, &change->before, DIRTY)) return false;
    if (write_changes(file, offset, bytes, old) &&
        (bytes->length >= old->length || cut_at(file, offset + bytes->length)))
        return cursor_write(file, &change->after, CLEAN);
    /* The old tail's blocks are still ours, so it fits on a full disk. */
    int error = errno;
    if (file_write(file, old->bytes, old->length, offset) && cut_at(file, offset + old->length))
        cursor_write(file, &change->before, change->before.state);
    errno = error;
    return false;
}

static int write_locked(const struct write_request *request, struct buffer *body,
                        const struct buffer *tail) {
    struct trace_file *file = request->file;
    if (!descriptor_is_same_file(&file->descriptor)) { /* the table is not private */
        if (!descriptor_reopen(&file->descriptor, file->path)) return errno;
        recording_lock(file);
    }
    file_lock(file);
    struct change change = {0};
    int error = prepare(request, &change, body, tail) && apply(file, &change) ? 0 : errno;
    file_unlock(file);
    text_sums_clear(error ? &change.shared : &file->shared);
    if (!error) {
        file->shared = change.shared;
        file->size = change.is_full ? file->max_size : change.after.body_end;
        if (!file->has_refused_body) file->body_until = request->time;
    }
    buffer_free(&change.old_bytes);
    buffer_free(&change.tail);
    if (change.is_full) buffer_free(&file->scratch);
    return error;
}

int trace_file_write(const struct write_request *request, struct buffer *body,
                     const struct buffer *tail) {
    size_t length = body->length;
    int error = write_locked(request, body, tail);
    body->length = request->file->has_refused_body ? 0 : length;
    if (error == EBADF) error = write_locked(request, body, tail); /* closed in mid-write */
    body->length = length;
    return error;
}

void trace_file_close(struct trace_file *file) {
    descriptor_close(&file->descriptor);
    buffer_free(&file->scratch);
    buffer_free(&file->refused_description);
    text_sums_clear(&file->refused);
    text_sums_clear(&file->shared);
    heap_free(file);
}
