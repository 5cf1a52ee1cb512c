/* What Python calls through cffi. build.py reads this file, so it holds declarations alone. */
#ifndef MXPROF_API_H
#define MXPROF_API_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum category {
    CAT_NONE,
    CAT_OPERATOR,
    CAT_BULK,
    CAT_DISPATCH,
    CAT_BLOCKING,
    CAT_CUSTOM,
    CAT_LAYER,
    CAT_STEP,
    CAT_DATA,
    CAT_KVSTORE,
    CAT_API,
    CAT_ONEDNN,
    CAT_TEST,
    CAT_PROCESS,
    CAT_TASK,
    CAT_FRAME,
    CAT_EVENT,
    CAT_COUNTER,
    CAT_OWNER, /* no span: names the line that owns allocations */
    CAT_MUTE   /* no span: hides the dispatches of a block that is being traced */
};

enum flag {
    FLAG_GRAPH = 1,    /* the dispatch runs a graph, whose nodes have layers of their own */
    FLAG_BACKWARD = 2, /* of a backward pass */
    FLAG_SYMBOLIC = 4, /* of a bound symbol */
    FLAG_MARKER = 8,   /* engine bookkeeping: part of the dependency graph, never shown */
    FLAG_SEGMENT = 16, /* several nodes in one engine operator */
    FLAG_BULK = 32,
    FLAG_ASYNC = 64,
    FLAG_DISCARD = 128,
    FLAG_INFERENCE = 256, /* of a step */
    FLAG_CREATE = 512,    /* of a oneDNN primitive */
    FLAG_LAUNCH_ONLY = 1024,
    FLAG_UNFINISHED = 2048,
    FLAG_SET_UP = 4096 /* of an owner: its work is part of no layer */
};

/* The first four are MXNet's own bits. A mode of 0 records nothing. */
enum mode {
    MODE_SYMBOLIC = 1,
    MODE_IMPERATIVE = 2,
    MODE_API = 4,
    MODE_MEMORY = 8,
    MODE_RUNNING = 16
};

enum ending { END_NONE, END_EXIT, END_EXCEPTION, END_OS_EXIT, END_EXEC, END_SIGNAL, END_LEFT };

/* Texts. The id of the empty text is 0. */
uint32_t mxp_intern(const char *text, size_t length);
const char *mxp_text(uint32_t id);
size_t mxp_text_length(uint32_t id);
void mxp_describe_src(uint32_t src, const char *args_json);

/* Recording. */
uint64_t mxp_now(void);
void mxp_set_mode(uint32_t mode);
void mxp_set_step(uint32_t step);
void mxp_set_test(uint32_t test);
void mxp_step(uint64_t start, uint32_t index, uint32_t flags);
uint64_t mxp_task_begin(enum category category, uint32_t domain, uint32_t name);
void mxp_task_end(uint64_t task);
void mxp_counter(uint32_t domain, uint32_t name, int64_t value);
void mxp_process_sample(uint64_t rss, uint64_t cpu_ns);
void mxp_marker(uint32_t domain, uint32_t name, char scope);
void mxp_foreign_span(enum category category, uint32_t name, uint32_t tid, uint64_t start,
                      uint64_t end);

/* Adds make_wrapper() and set_locator() to the module mxprof._native. */
bool mxp_export_calls(void);

/* The tap. */
struct mxp_layout {
    bool start_callback;      /* asynchronous functions take a CallbackOnStart */
    bool hidden_storage;      /* the storage profiler is not exported */
    uint32_t ndarray_size;    /* sizeof(NDArray) */
    uint32_t node_offsets[4]; /* of NodeAttrs in each kind of executor in nodes.c, or 0 */
};
enum hook {
    HOOK_ENGINE = 1,
    HOOK_NODES = 2,
    HOOK_BACKWARD = 4,
    HOOK_SEGMENTS = 8,
    HOOK_MEMORY = 16,
    HOOK_API = 32,
    HOOK_ONEDNN = 64
};
bool mxp_open_library(const char *path);
/* The engine is checked at its first use. If it fails, that thread calls `on_refusal`. */
uint32_t mxp_tap(const struct mxp_layout *layout, uint32_t wanted_hooks, void (*on_refusal)(void));
bool mxp_is_attached(void);
bool mxp_redirect(const char *symbol, void *replacement);
void mxp_name_node(uint32_t graph_layer, const char *node, uint32_t layer);
uint64_t mxp_node_count(void);
void mxp_attach_vendors(void);

/* The writer. */
struct mxp_file {
    const char *path;
    int descriptor; /* open, with this stay's lock taken; the writer now owns it */
    bool compressed;
    uint32_t cursor_offset;
    uint32_t stay;
    uint64_t origin; /* mxp_now() at ts 0 */
    uint64_t size;
    uint64_t max_size;
};
bool mxp_start(void);
bool mxp_can_compress(void);
void mxp_use_file(const struct mxp_file *file);
void mxp_metadata(const char *event_json);
void mxp_flush(void);
void mxp_end(enum ending ending, int status);
void mxp_watch_signals(void);
/* Whether raising it on this thread would finish the trace and kill the process. */
bool mxp_is_fatal(int signal_number);
/* Writes to stderr, if that cannot harm the program. */
void mxp_say(const char *text, size_t length);

/* Running totals. Times are nanoseconds. */
struct mxp_total {
    uint32_t category, name;
    bool is_counter, is_async;
    uint64_t count;
    int64_t sum, min, max, last;
};
struct mxp_health {
    uint64_t events, dropped, skipped;
    bool truncated, write_failed;
};
/* What one test queued, waited for and allocated from one line. */
struct mxp_charge {
    uint32_t src;
    uint64_t operators, operator_ns, syncs, blocked_ns, bytes_at_peak;
};
enum totals_scope { TOTALS_PROCESS, TOTALS_SINCE_RESET };
/* These return how many rows there are, and fill `rows` only if all fit. */
size_t mxp_totals(enum totals_scope scope, bool reset, struct mxp_total *rows, size_t capacity);
size_t mxp_test_charges(uint32_t test, struct mxp_charge *rows, size_t capacity);
uint64_t mxp_test_pending(uint32_t test);
void mxp_health(struct mxp_health *health);

#endif
