#include "file/trace_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "base/heap.h"
#include "file/gzip.h"

#define CURSOR_FORMAT "%016" PRIx64 " %016" PRIx64 " %08" PRIx32 " %08" PRIx32 " %c"
enum { CURSOR_LENGTH = 53, TURN_BYTE = 0, FIRST_STAY_BYTE = 1 };
enum { CLEAN = 'c', DIRTY = 'd' }; /* dirty: a writer died, and the tail is garbage */

struct cursor {
    uint64_t body_end;
    struct gzip_sum sum;
    uint32_t stays;
    char state;
};

static struct flock lock_on(off_t byte, short type) {
    return (struct flock){.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
}

/* These locks belong to the descriptor, so the program may open and close the file freely. */
static bool set_lock(const struct trace_file *file, int command, off_t byte, short type) {
    struct flock lock = lock_on(byte, type);
    return fcntl(file->descriptor.number, command, &lock) == 0;
}

static bool transfer(const struct trace_file *file, bool writing, char *bytes, size_t length,
                     uint64_t offset) {
    while (length) {
        ssize_t done = writing ? pwrite(file->descriptor.number, bytes, length, (off_t)offset)
                               : pread(file->descriptor.number, bytes, length, (off_t)offset);
        if (done == 0) errno = writing ? ENOSPC : EILSEQ;
        if (done <= 0 && errno == EINTR) continue;
        if (done <= 0) return false;
        bytes += done;
        length -= (size_t)done;
        offset += (uint64_t)done;
    }
    return true;
}

static bool read_cursor(const struct trace_file *file, struct cursor *cursor) {
    char text[CURSOR_LENGTH + 1] = "";
    if (!transfer(file, false, text, CURSOR_LENGTH, file->cursor_offset)) return false;
    errno = EILSEQ;
    return sscanf(text, "%16" SCNx64 " %16" SCNx64 " %8" SCNx32 " %8" SCNx32 " %c",
                  &cursor->body_end, &cursor->sum.length, &cursor->sum.crc, &cursor->stays,
                  &cursor->state) == 5;
}

static bool write_cursor(const struct trace_file *file, const struct cursor *cursor, char state) {
    char text[CURSOR_LENGTH + 1];
    snprintf(text, sizeof text, CURSOR_FORMAT, cursor->body_end, cursor->sum.length,
             cursor->sum.crc, cursor->stays, state);
    return transfer(file, true, text, CURSOR_LENGTH, file->cursor_offset);
}

/* A program that closes its descriptors loses its lock for a moment, so the pid is asked too. */
static bool is_alive(const struct trace_file *file, uint32_t stay, int pid) {
    struct flock lock = lock_on(FIRST_STAY_BYTE + (off_t)stay, F_WRLCK);
    if (fcntl(file->descriptor.number, F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK)
        return true;
    return pid != getpid() && (kill(pid, 0) == 0 || errno == EPERM);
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
            uint32_t stay = 0;
            memcpy(head, line, length < sizeof head ? length : sizeof head - 1);
            sscanf(head + sizeof process - 1,
                   "\"pid\":%9d,\"tid\":%*9d,\"args\":{\"stay\":%9" SCNu32, &pid, &stay);
            destination = stay == file->stay ? NULL : is_alive(file, stay, pid) ? tail : body;
        }
        if (destination) buffer_add(destination, line, length);
        at += length;
    }
}

static void add_closing(struct buffer *tail) {
    char text[128];
    snprintf(text, sizeof text,
             "{\"ph\":\"M\",\"name\":\"mxprof_end\",\"pid\":%d,\"tid\":%d,\"args\":{}}\n]}\n",
             getpid(), getpid());
    buffer_add_text(tail, text);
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
    if (fstat(file->descriptor.number, &status) != 0 || !read_cursor(file, &change->before))
        return false;
    errno = status.st_nlink ? EILSEQ : ENOENT;
    if (!status.st_nlink || (uint64_t)status.st_size < change->before.body_end) return false;
    change->after = change->before;
    size_t old_length = (size_t)status.st_size - change->before.body_end;
    if (!buffer_reserve(&change->old_bytes, old_length) ||
        !transfer(file, false, change->old_bytes.bytes, old_length, change->before.body_end))
        return false;
    change->old_bytes.length = old_length;

    if (change->before.state == CLEAN) {
        struct buffer old_text = {0};
        if (file->compressed) gzip_read_ending(&old_text, &change->old_bytes);
        sort_old_tail(file, file->compressed ? &old_text : &change->old_bytes, body, &change->tail);
        buffer_free(&old_text);
    }
    buffer_add(&change->tail, own_tail->bytes, own_tail->length);
    add_closing(&change->tail);
    if (file->compressed)
        prepare_compressed(change, body, &file->scratch);
    else
        prepare_plain(change, body);
    errno = ENOMEM;
    return !body->failed && !own_tail->failed && !change->tail.failed && !change->bytes->failed;
}

static bool replace_tail(const struct trace_file *file, const struct cursor *from,
                         const struct buffer *bytes, size_t old_length) {
    return transfer(file, true, bytes->bytes, bytes->length, from->body_end) &&
           (bytes->length >= old_length ||
            ftruncate(file->descriptor.number, (off_t)(from->body_end + bytes->length)) == 0);
}

static bool apply(struct trace_file *file, const struct change *change) {
    if (!write_cursor(file, &change->before, DIRTY)) return false;
    if (replace_tail(file, &change->before, change->bytes, change->old_bytes.length)) {
        file->size = change->after.body_end;
        return write_cursor(file, &change->after, CLEAN);
    }
    /* The old tail's blocks are still ours, so it fits on a full disk. */
    int error = errno;
    if (replace_tail(file, &change->before, &change->old_bytes, SIZE_MAX))
        write_cursor(file, &change->before, change->before.state);
    errno = error;
    return false;
}

static int write_in_turn(struct trace_file *file, struct buffer *body, const struct buffer *tail) {
    if (!descriptor_is_ours(&file->descriptor)) {
        if (!descriptor_reopen(&file->descriptor, file->path)) return errno;
        set_lock(file, F_OFD_SETLK, FIRST_STAY_BYTE + (off_t)file->stay, F_WRLCK);
    }
    /* On a file system without locks, one process can still write. */
    while (!set_lock(file, F_OFD_SETLKW, TURN_BYTE, F_WRLCK) && errno == EINTR) {
    }
    struct change change = {0};
    int error = prepare(file, &change, body, tail) && apply(file, &change) ? 0 : errno;
    set_lock(file, F_OFD_SETLK, TURN_BYTE, F_UNLCK);
    buffer_free(&change.old_bytes);
    buffer_free(&change.tail);
    return error;
}

int trace_file_write(struct trace_file *file, struct buffer *body, const struct buffer *tail) {
    size_t length = body->length;
    int error = write_in_turn(file, body, tail);
    body->length = length;
    if (error == EBADF) error = write_in_turn(file, body, tail); /* closed in mid-write */
    body->length = length;
    return error;
}

struct trace_file *trace_file_open(const struct mxp_file *description) {
    struct trace_file *file = heap_take(sizeof *file);
    char *path = heap_take(strlen(description->path) + 1);
    if (!file || !path) {
        heap_free(file);
        heap_free(path);
        close(description->descriptor);
        return NULL;
    }
    *file = (struct trace_file){.path = strcpy(path, description->path),
                                .compressed = description->compressed,
                                .cursor_offset = description->cursor_offset,
                                .stay = description->stay,
                                .max_size = description->max_size,
                                .size = description->size};
    descriptor_adopt(&file->descriptor, description->descriptor);
    return file;
}

void trace_file_close(struct trace_file *file) {
    descriptor_close(&file->descriptor);
    buffer_free(&file->scratch);
    heap_free(file->path);
    heap_free(file);
}
