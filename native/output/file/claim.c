#include "output/file/claim.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/heap.h"
#include "messages.h"
#include "output/file/trace_file.h"
#include "output/json_events.h"

/* In a compressed file the cursor is gzip's comment. */
static const char GZIP_OPENING[10] = {0x1f, (char)0x8b, 8, 0x10, 0, 0, 0, 0, 0, 3};
enum { MAX_HEADER = 64 * 1024, NOT_A_FILE = -1 };

static bool ends_with(const char *text, const char *ending) {
    size_t length = strlen(text), wanted = strlen(ending);
    return length >= wanted && strcasecmp(text + length - wanted, ending) == 0;
}

/* The JSON text that follows `key` in the header, or "". Inside a string, quotes are escaped. */
static const char *value_of(const struct buffer *header, const char *key) {
    const char *found = memmem(header->bytes, header->length, key, strlen(key));
    return found ? found + strlen(key) : "";
}

static bool has_value(const struct buffer *header, const char *key, const char *json) {
    return strncmp(value_of(header, key), json, strlen(json)) == 0;
}

/* False for anything but a trace as the writer left it. */
static bool read_header(const struct trace_file *file, const struct stat *status,
                        struct cursor *cursor, struct buffer *header) {
    if (!cursor_read(file, cursor) || cursor->body_end > (uint64_t)status->st_size) return false;
    size_t length = earlier(cursor->body_end, MAX_HEADER);
    if (!buffer_reserve(header, length) || !file_read(file, header->bytes, length, 0)) return false;
    header->bytes[header->length = length] = '\0';
    return true;
}

/* Whether process `pid` lives, and already did at that time. A later one has only reused the id. */
static bool has_lived_since(int pid, uint64_t unix_ns) {
    char text[1024] = "", state = 'Z';
    struct descriptor statistics;
    uint64_t ticks = 0;
    snprintf(text, sizeof text, "/proc/%d/stat", pid);
    if (!descriptor_open(&statistics, text, O_RDONLY)) return false;
    ssize_t length = pread(statistics.number, text, sizeof text - 1, 0);
    descriptor_close(&statistics);
    const char *field = length > 0 ? memrchr(text, ')', (size_t)length) : NULL;
    if (field) state = field[2];
    for (int number = 2; field && number < 22; number++) field = strchr(field + 1, ' ');
    if (field) ticks = strtoull(field, NULL, 10);
    uint64_t boot = clock_read(CLOCK_REALTIME) - clock_read(CLOCK_BOOTTIME);
    return state != 'Z' &&
           boot + ticks * (SECOND / (uint64_t)sysconf(_SC_CLK_TCK)) < unix_ns + SECOND;
}

static bool is_in_use(const struct trace_file *file, const struct stat *status,
                      const struct buffer *header, const struct mxp_run *run) {
    uint64_t changed =
        (uint64_t)status->st_mtim.tv_sec * SECOND + (uint64_t)status->st_mtim.tv_nsec;
    if (changed > run->start_unix_ns || recording_is_locked(file, 0, 0)) return true;
    /* Its launcher may be between two children. The same launcher's earlier run is over. */
    int pid;
    uint64_t start;
    return sscanf(value_of(header, "\"run\":"), "\"%9d-%19" SCNu64, &pid, &start) == 2 &&
           pid != run->launcher && has_lived_since(pid, start);
}

/* The header is not compressed even in a gzip file, so that a later process can search it. */
static bool write_header(struct trace_file *file, const struct mxp_run *run,
                         struct cursor *cursor) {
    struct buffer text = {0}, tail = {0}, bytes = {0};
    char cursor_text[CURSOR_LENGTH + 1];
    *cursor = (struct cursor){.state = CLEAN};
    cursor_format(cursor, CLEAN, cursor_text);
    uint64_t now_unix = clock_read(CLOCK_REALTIME), now = clock_now();
    uint64_t start_unix = earlier(run->start_unix_ns, now_unix);
    file->origin = now - (now_unix - start_unix);
    json_footer(&tail);
    if (file->compressed) {
        buffer_add(&bytes, GZIP_OPENING, sizeof GZIP_OPENING);
        buffer_add(&bytes, cursor_text, sizeof cursor_text);
        json_header(&text, NULL, run, start_unix, file->origin);
        gzip_add_stored(&bytes, &cursor->sum, &text);
        cursor->body_end = bytes.length;
        gzip_add_ending(&bytes, cursor->sum, &tail);
    } else {
        json_header(&bytes, cursor_text, run, start_unix, file->origin);
        cursor->body_end = bytes.length;
        buffer_add(&bytes, tail.bytes, tail.length);
    }
    errno = ENOMEM;
    bool is_written = !text.failed && !tail.failed && !bytes.failed &&
                      file_write(file, bytes.bytes, bytes.length, 0);
    int error = errno;
    if (ftruncate(file->descriptor.number, is_written ? (off_t)bytes.length : 0) == 0)
        errno = error;
    else
        is_written = false;
    buffer_free(&text);
    buffer_free(&tail);
    buffer_free(&bytes);
    return is_written;
}

/* Returns 0, or an errno value. EBUSY: the file is another run's. */
static int claim_locked(struct trace_file *file, const struct mxp_run *run, struct buffer *header) {
    struct stat status;
    struct cursor cursor;
    if (fstat(file->descriptor.number, &status) != 0) return errno;
    bool is_trace = read_header(file, &status, &cursor, header);
    bool is_same_run = is_trace && has_value(header, "\"run\":", run->id_json);
    if (is_same_run || (is_trace && is_in_use(file, &status, header, run))) {
        /* Ranks that a shell or mpirun started each have a run of their own, but one job. */
        bool is_same_job =
            strcmp(run->job_json, "\"\"") != 0 && has_value(header, "\"job\":", run->job_json);
        if (!has_value(header, "\"host\":", run->host_json) || !(is_same_run || is_same_job))
            return EBUSY;
        file->origin = (uint64_t)strtoll(value_of(header, "\"origin_monotonic_ns\":"), NULL, 10);
    } else {
        file->replaced_another = status.st_size > 0;
        if (!write_header(file, run, &cursor)) return errno;
    }
    file->recording = cursor.recordings++;
    file->size = cursor.body_end;
    if (!cursor_write(file, &cursor, cursor.state)) return errno;
    recording_lock(file);
    return 0;
}

static struct trace_file *new_file(const char *path, const struct mxp_run *run) {
    struct trace_file *file = heap_take(sizeof *file + strlen(path) + 1);
    if (!file) return NULL;
    file->path = strcpy((char *)(file + 1), path);
    file->compressed = ends_with(path, ".gz");
    file->cursor_offset = file->compressed ? sizeof GZIP_OPENING : json_cursor_offset();
    file->max_size = run->max_size;
    return file;
}

/* `error` is that of opening it. */
static int claim_opened(struct trace_file *file, int error, const struct mxp_run *run,
                        struct trace_file **claimed) {
    struct stat status;
    if (!error && (fstat(file->descriptor.number, &status) != 0 || !S_ISREG(status.st_mode)))
        error = NOT_A_FILE;
    if (!error) {
        struct buffer header = {0};
        file_lock(file);
        error = claim_locked(file, run, &header);
        file_unlock(file);
        buffer_free(&header);
    }
    if (error)
        trace_file_close(file);
    else
        *claimed = file;
    return error;
}

static int claim_at(const char *path, const struct mxp_run *run, struct trace_file **claimed) {
    struct trace_file *file = new_file(path, run);
    if (!file) return ENOMEM;
    bool is_open = descriptor_open(&file->descriptor, path, O_RDWR | O_CREAT);
    return claim_opened(file, is_open ? 0 : errno, run, claimed);
}

int claim_window(int number, const struct mxp_run *run, struct trace_file **claimed) {
    struct trace_file *file = new_file("", run);
    if (!file) {
        close(number);
        return ENOMEM;
    }
    file->is_window = true;
    int error =
        claim_opened(file, descriptor_adopt(&file->descriptor, number) ? 0 : EBADF, run, claimed);
    return error == NOT_A_FILE ? EBADF : error;
}

/* "a/profile.json.gz" becomes "a/profile.RUN.json.gz", or "a/profile.RUN-HOST.json.gz". */
static void name_beside(char beside[static PATH_MAX], const char *path, const struct mxp_run *run,
                        const char *host) {
    const char *name = strrchr(path, '/') + 1;
    size_t length = strlen(name) - (ends_with(name, ".gz") ? 3 : 0);
    const char *dot = memrchr(name, '.', length);
    const char *ending = dot && dot > name ? dot : name + length;
    snprintf(beside, PATH_MAX, "%.*s.%d-%" PRIu64 "%s%s%s", (int)(ending - path), path,
             run->launcher, run->start_unix_ns, *host ? "-" : "", host, ending);
}

/* Returns why the last folder that could not be made was refused, or 0. */
static int make_folders(char *path) {
    int error = 0;
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        if (mkdir(path, 0777) != 0 && errno != EEXIST && errno != ENOENT) error = errno;
    }
    return error;
}

struct trace_file *claim_file(const char *wanted, const struct mxp_run *run) {
    char choices[3][PATH_MAX], *path = choices[0];
    struct stat status;
    struct utsname host = {0};
    bool is_folder =
        ends_with(wanted, "/") || (stat(wanted, &status) == 0 && S_ISDIR(status.st_mode));
    const char *separator = is_folder && !ends_with(wanted, "/") ? "/" : "";
    int length =
        snprintf(path, PATH_MAX, "%s%s%s", wanted, separator, is_folder ? "profile.json" : "");
    struct trace_file *file = NULL;
    int error = ENAMETOOLONG;
    if (length < PATH_MAX - 128) { /* with room for the names beside it */
        int folder_error = make_folders(path);
        uname(&host);
        name_beside(choices[1], path, run, "");
        name_beside(choices[2], path, run, host.nodename);
        error = EBUSY;
        for (size_t i = access(choices[1], F_OK) == 0; i < 3 && error == EBUSY; i++)
            error = claim_at(choices[i], run, &file);
        if (error == ENOENT && folder_error) error = folder_error;
    }
    if (error)
        warn_user(
            "cannot write %.1000s: %s. The program goes on without a trace. Set MXPROF_OUTPUT to "
            "a file in a writable folder",
            path,
            error == EBUSY        ? "other runs are writing it"
            : error == NOT_A_FILE ? "it is not a regular file"
                                  : strerror(error));
    else if (strcmp(file->path, path) != 0 && file->recording == 0)
        warn_user("another run is using %s, so this one writes %s. Set MXPROF_OUTPUT to choose "
                  "the name",
                  path, file->path);
    return file;
}
