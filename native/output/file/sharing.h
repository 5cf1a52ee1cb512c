/* How processes share one trace file.
 *
 * A writer holds a lock on byte 0 while it writes. Each recording holds a lock on byte 1 + its
 * number for as long as it lives. The cursor in the header says where the body ends. */
#ifndef MXPROF_SHARING_H
#define MXPROF_SHARING_H

#include <stdatomic.h>

#include "base/clock.h"
#include "base/descriptor.h"
#include "output/file/gzip.h"
#include "output/file/text_sums.h"

struct trace_file {
    char *path;
    struct descriptor descriptor;
    bool compressed;
    bool replaced_another;
    bool is_window; /* of `mxprof record`: it has no name, and its troubles are not the program's */
    uint32_t cursor_offset, recording;
    uint64_t origin; /* the clock's value at ts 0 */
    uint64_t max_size;
    struct buffer scratch;
    struct text_sums refused;          /* the spans of the bodies that found no room */
    struct buffer refused_description; /* and what they said of the process itself */
    struct text_sums shared;           /* what this recording has in the section of others */
    /* Written by the flusher, read by the collector. */
    _Atomic uint64_t size, lost_events;
    _Atomic uint64_t body_until; /* the time of the last request whose body was written */
    _Atomic uint64_t shares[2];  /* see sections_share(); 0 until the first write */
    atomic_bool has_failed, has_refused_body;
};

/* Of the size limit, what is kept for the tail. */
static inline uint64_t file_tail_room(const struct trace_file *file) {
    enum { FOR_ONE_PROCESS = 8000, MOST = 4 * 1000 * 1000 };
    return earlier(later(file->max_size / 2, earlier(file->max_size / 5 * 4, FOR_ONE_PROCESS)),
                   MOST);
}

static inline uint64_t file_body_limit(const struct trace_file *file) {
    return file->max_size - file_tail_room(file);
}

enum { CURSOR_LENGTH = 53 };
enum { CLEAN = 'c', DIRTY = 'd' }; /* dirty: a writer died, and the tail is garbage */

struct cursor {
    uint64_t body_end;
    struct gzip_sum sum;
    uint32_t recordings;
    char state;
};

/* These return false, with errno set, on a failure. EILSEQ: the file is no trace. */
bool file_read(const struct trace_file *file, char *bytes, size_t length, uint64_t offset);
bool file_write(const struct trace_file *file, const char *bytes, size_t length, uint64_t offset);
bool cursor_read(const struct trace_file *file, struct cursor *cursor);
bool cursor_write(const struct trace_file *file, const struct cursor *cursor, char state);

void cursor_format(const struct cursor *cursor, char state, char text[static CURSOR_LENGTH + 1]);

/* On a file system without locks these do nothing, so that one process can still write. */
void file_lock(const struct trace_file *file);
void file_unlock(const struct trace_file *file);
void recording_lock(const struct trace_file *file);
/* Asks about `count` recordings from `first` on, or about all of them if it is 0. */
bool recording_is_locked(const struct trace_file *file, uint32_t first, uint32_t count);

#endif
