#include "output/file/trace_file.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "base/heap.h"
#include "output/json_events.h"

/* Without a private table, a program that closes its descriptors loses its lock for a moment, and
 * some file systems have no locks. So the pid is asked too. */
static bool is_alive(const struct trace_file *file, uint32_t recording, int pid) {
    return recording_is_locked(file, recording, 1) ||
           (pid != getpid() && (kill(pid, 0) == 0 || errno == EPERM));
}

/* Keeps the lines of living processes in the tail, and moves those of dead ones to the body. */
static void sort_old_tail(const struct trace_file *file, const struct buffer *old,
                          struct buffer *body, struct buffer *tail) {
    static const char process[] = "{\"ph\":\"M\",\"name\":\"mxprof_process\",";
    struct buffer *destination = NULL;
    for (size_t at = 0; at < old->length;) {
        const char *line = old->bytes + at, *end = memchr(line, '\n', old->length - at);
        if (!end || end == line || end[-1] != ',') return;
        size_t length = (size_t)(end - line) + 1;
        if (length >= sizeof process && memcmp(line, process, sizeof process - 1) == 0) {
            char head[128] = "";
            int pid = 0;
            uint32_t recording = 0;
            memcpy(head, line, length < sizeof head ? length : sizeof head - 1);
            sscanf(head + sizeof process - 1,
                   "\"pid\":%9d,\"tid\":%*9d,\"args\":{\"stay\":%9" SCNu32, &pid, &recording);
            destination = recording == file->recording     ? NULL
                          : is_alive(file, recording, pid) ? tail
                                                           : body;
        }
        if (destination) buffer_add(destination, line, length);
        at += length;
    }
}

/* Spaces cover what is left of the old tail, so that one write does it all. */
static void pad(struct buffer *text, size_t length, size_t wanted) {
    if (length >= wanted || !buffer_reserve(text, wanted - length)) return;
    memset(text->bytes + text->length, ' ', wanted - length);
    text->length += wanted - length;
}

struct change {
    struct cursor before, after;
    struct buffer old_bytes, tail;
    struct buffer *bytes;
};

static void prepare_plain(struct change *change, struct buffer *body) {
    change->after.body_end += body->length;
    buffer_add(body, change->tail.bytes, change->tail.length);
    pad(body, body->length, change->old_bytes.length);
    change->bytes = body;
}

static void prepare_compressed(struct change *change, const struct buffer *body,
                               struct buffer *scratch) {
    scratch->length = 0;
    gzip_add_compressed(scratch, &change->after.sum, body);
    change->after.body_end += scratch->length;
    gzip_add_ending(scratch, change->after.sum, &change->tail);
    change->bytes = scratch;
}

static bool prepare(struct trace_file *file, struct change *change, struct buffer *body,
                    const struct buffer *own_tail) {
    struct stat status;
    if (fstat(file->descriptor.number, &status) != 0 || !cursor_read(file, &change->before))
        return false;
    errno = status.st_nlink ? EILSEQ : ENOENT;
    if (!status.st_nlink || (uint64_t)status.st_size < change->before.body_end) return false;
    change->after = change->before;
    size_t old_length = (size_t)status.st_size - change->before.body_end;
    if (!buffer_reserve(&change->old_bytes, old_length) ||
        !file_read(file, change->old_bytes.bytes, old_length, change->before.body_end))
        return false;
    change->old_bytes.length = old_length;

    if (change->before.state == CLEAN) {
        struct buffer old_text = {0};
        if (file->compressed) gzip_read_ending(&old_text, &change->old_bytes);
        sort_old_tail(file, file->compressed ? &old_text : &change->old_bytes, body, &change->tail);
        buffer_free(&old_text);
    }
    buffer_add(&change->tail, own_tail->bytes, own_tail->length);
    json_footer(&change->tail);
    if (file->compressed)
        prepare_compressed(change, body, &file->scratch);
    else
        prepare_plain(change, body);
    errno = ENOMEM;
    return !body->failed && !own_tail->failed && !change->tail.failed && !change->bytes->failed;
}

static bool replace_tail(const struct trace_file *file, const struct cursor *from,
                         const struct buffer *bytes, size_t old_length) {
    return file_write(file, bytes->bytes, bytes->length, from->body_end) &&
           (bytes->length >= old_length ||
            ftruncate(file->descriptor.number, (off_t)(from->body_end + bytes->length)) == 0);
}

static bool apply(struct trace_file *file, const struct change *change) {
    if (!cursor_write(file, &change->before, DIRTY)) return false;
    if (replace_tail(file, &change->before, change->bytes, change->old_bytes.length)) {
        file->size = change->after.body_end;
        return cursor_write(file, &change->after, CLEAN);
    }
    /* The old tail's blocks are still ours, so it fits on a full disk. */
    int error = errno;
    if (replace_tail(file, &change->before, &change->old_bytes, SIZE_MAX))
        cursor_write(file, &change->before, change->before.state);
    errno = error;
    return false;
}

static int write_locked(struct trace_file *file, struct buffer *body, const struct buffer *tail) {
    if (!descriptor_is_same_file(&file->descriptor)) { /* the table is not private */
        if (!descriptor_reopen(&file->descriptor, file->path)) return errno;
        recording_lock(file);
    }
    file_lock(file);
    struct change change = {0};
    int error = prepare(file, &change, body, tail) && apply(file, &change) ? 0 : errno;
    file_unlock(file);
    buffer_free(&change.old_bytes);
    buffer_free(&change.tail);
    return error;
}

int trace_file_write(struct trace_file *file, struct buffer *body, const struct buffer *tail) {
    size_t length = body->length;
    int error = write_locked(file, body, tail);
    body->length = length;
    if (error == EBADF) error = write_locked(file, body, tail); /* closed in mid-write */
    body->length = length;
    return error;
}

void trace_file_close(struct trace_file *file) {
    descriptor_close(&file->descriptor);
    buffer_free(&file->scratch);
    heap_free(file);
}
