#include "output/file/sharing.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

enum { WRITE_BYTE = 0, FIRST_RECORDING_BYTE = 1 };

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

bool file_read(const struct trace_file *file, char *bytes, size_t length, uint64_t offset) {
    return transfer(file, false, bytes, length, offset);
}

bool file_write(const struct trace_file *file, const char *bytes, size_t length, uint64_t offset) {
    return transfer(file, true, (char *)bytes, length, offset);
}

bool cursor_read(const struct trace_file *file, struct cursor *cursor) {
    char text[CURSOR_LENGTH + 1] = "";
    if (!file_read(file, text, CURSOR_LENGTH, file->cursor_offset)) return false;
    errno = EILSEQ;
    return sscanf(text, "%16" SCNx64 " %16" SCNx64 " %8" SCNx32 " %8" SCNx32 " %c",
                  &cursor->body_end, &cursor->sum.length, &cursor->sum.crc, &cursor->recordings,
                  &cursor->state) == 5 &&
           (cursor->state == CLEAN || cursor->state == DIRTY);
}

void cursor_format(const struct cursor *cursor, char state, char text[static CURSOR_LENGTH + 1]) {
    snprintf(text, CURSOR_LENGTH + 1,
             "%016" PRIx64 " %016" PRIx64 " %08" PRIx32 " %08" PRIx32 " %c", cursor->body_end,
             cursor->sum.length, cursor->sum.crc, cursor->recordings, state);
}

bool cursor_write(const struct trace_file *file, const struct cursor *cursor, char state) {
    char text[CURSOR_LENGTH + 1];
    cursor_format(cursor, state, text);
    return file_write(file, text, CURSOR_LENGTH, file->cursor_offset);
}

/* These locks belong to the descriptor, so the program may open and close the file freely. */
static void set_lock(const struct trace_file *file, int command, off_t byte, short type) {
    struct flock lock = {.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
    while (fcntl(file->descriptor.number, command, &lock) != 0 && errno == EINTR) {
    }
}

void file_lock(const struct trace_file *file) {
    set_lock(file, F_OFD_SETLKW, WRITE_BYTE, F_WRLCK);
}

void file_unlock(const struct trace_file *file) {
    set_lock(file, F_OFD_SETLK, WRITE_BYTE, F_UNLCK);
}

void recording_lock(const struct trace_file *file) {
    set_lock(file, F_OFD_SETLK, FIRST_RECORDING_BYTE + (off_t)file->recording, F_WRLCK);
}

bool recording_is_locked(const struct trace_file *file, uint32_t first, uint32_t count) {
    struct flock lock = {.l_type = F_WRLCK,
                         .l_whence = SEEK_SET,
                         .l_start = FIRST_RECORDING_BYTE + (off_t)first,
                         .l_len = count};
    return fcntl(file->descriptor.number, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}
