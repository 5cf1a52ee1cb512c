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
    CAT_SETUP,
    CAT_PREPARATION,
    CAT_PROCESS,
    CAT_TASK,
    CAT_FRAME,
    CAT_EVENT,
    CAT_COUNTER,
    CAT_OWNER, /* no span: names the line that owns allocations, and any wait inside it */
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
    FLAG_SET_UP = 4096,     /* of an owner: its work is part of no layer */
    FLAG_REPLACES = 8192,   /* of a step */
    FLAG_REENTERED = 16384, /* of a step */
    FLAG_NESTED = 32768,    /* of a step */
    FLAG_FOR = 1024,        /* of a step, which is never FLAG_LAUNCH_ONLY */
    FLAG_TRAFFIC = 16384    /* of a copy that is communication */
};

/* The first four are MXNet's own bits. A mode of 0 records nothing. */
enum mode {
    MODE_SYMBOLIC = 1,
    MODE_IMPERATIVE = 2,
    MODE_API = 4,
    MODE_MEMORY = 8,
    MODE_RUNNING = 16
};

enum ending {
    END_NONE,
    END_EXIT,
    END_EXCEPTION,
    END_OS_EXIT,
    END_EXEC,
    END_SIGNAL,
    END_LEFT,
    END_WINDOW
};

/* Texts. Each kind has room of its own in a full table, so that no flood takes another's names. */
enum text_kind {
    TEXT_FIXED, /* the agent's own words */
    TEXT_OPERATOR,
    TEXT_SOURCE,
    TEXT_LAYER,
    TEXT_DOMAIN,
    TEXT_MARK, /* a task, frame, event, counter or marker */
    TEXT_TEST,
    TEXT_PRIMITIVE,
    TEXT_MESSAGE,
    TEXT_FUNCTION,
    TEXT_KINDS
};
enum text_id { NO_TEXT, LOST_TEXT };
uint32_t mxp_intern(enum text_kind kind, const char *text, size_t length);
const char *mxp_text(uint32_t id);
size_t mxp_text_length(uint32_t id);
/* NO_TEXT where it has not been interned. */
uint32_t mxp_find_text(const char *text, size_t length);
/* Gives a layer or a source line a metadata event, to write before its first use along with that of
 * the text `parent`. The event has the text, and the members of a JSON object. */
void mxp_describe_text(enum text_kind kind, uint32_t id, const char *others_json, uint32_t parent);

/* Interns a layer's path, or a more general one where room is short. */
uint32_t mxp_layer(const char *path, size_t length);
bool mxp_has_room_for_models(void);
void mxp_note_shared_layers(void);
/* Returns the layer's owner, who is the first to claim it. An `owner` of 0 only asks. */
uint32_t mxp_claim_layer(uint32_t layer, uint32_t owner);

/* Capture. Times are nanoseconds of CLOCK_MONOTONIC. */
void mxp_set_mode(uint32_t mode);
/* What a window of `mxprof record` gets while the mode is 0. Any other mode sets this too. */
void mxp_set_kinds(uint32_t kinds);
/* Says that the process began paused, at `start` or else now. */
void mxp_begin_paused(uint64_t start);
/* Writes the time from `start`, or from the last work after it, until now as a pause. */
void mxp_mark_idle(uint64_t start);
void mxp_set_test(uint32_t test);
/* Ends the calling thread's step, and advances the serial number. The last three are text ids. */
void mxp_step(uint32_t index, uint32_t flags, uint32_t src, uint32_t loop, uint32_t model);
/* How many gaps between this thread's recorded calls it spent in sleeps of over 10 ms each. */
uint32_t mxp_long_sleeps(void);
/* One that is over. */
void mxp_span(enum category category, uint32_t name, uint32_t src, uint64_t start, uint64_t end);
uint64_t mxp_task_begin(enum category category, uint32_t domain, uint32_t name);
void mxp_task_end(uint64_t task);
void mxp_counter(uint32_t domain, uint32_t name, int64_t value);
void mxp_process_sample(uint64_t rss, uint64_t cpu_ns);
void mxp_marker(uint32_t domain, uint32_t name, char scope);

/* Source files. Paths are UTF-8, and a folder ends with a slash. */
enum { MAX_PATH_SIZE = 4096 };
enum folder {
    FOLDER_RUN, /* paths below it become relative, so that two checkouts compare */
    FOLDER_AGENT,
    FOLDER_MXNET,
    FOLDER_STANDARD_LIBRARY,
    FOLDER_SCRIPTS,
    FOLDER_KINDS
};
enum code_owner { OWNER_USER, OWNER_LIBRARY, OWNER_MXNET, OWNER_AGENT, OWNER_KINDS };
void mxp_set_folder(enum folder folder, const char *path);
/* For code without a file that runs in this dictionary. Any other such code is a library's. */
void mxp_set_owner_of_globals(uintptr_t globals, enum code_owner owner);
/* Code of this file is a notebook's cell `In[number]`, or with 0 no longer. */
void mxp_name_cell(const char *filename, uint32_t number, uint32_t lines_before);
/* `name` has room for MAX_PATH_SIZE bytes. Returns what to add to the function's line numbers. */
uint32_t mxp_name_file(const char *filename, const char *function, char *name);
bool mxp_is_library(const char *filename);
/* Whether the function is IPython's or its kernel's, and so runs the user's cells. */
bool mxp_is_shell(const char *filename, const char *function);
/* The id by which stacks hold a function, or 0 where there is no room. */
uint32_t mxp_function(const char *name, const char *filename, uint32_t first_line,
                      uint32_t code_flags, uintptr_t globals);

/* The interpreter. agent/capture/python_layouts.py explains the members. */
enum line_table_format { LINE_STARTS, LINE_RANGES, LINE_LOCATIONS };
struct mxp_field {
    uint32_t offset, size;
};
struct mxp_python_layout {
    uint32_t interpreter_threads, thread_pthread, thread_frame, cframe_frame;
    uint32_t frame_size, frame_caller, frame_code, frame_globals, frame_instruction;
    uint32_t frame_stack_top;
    struct mxp_field frame_is_generators, frame_may_be_root;
    uint32_t code_size, code_flags, code_first_line, code_filename, code_name, code_line_table;
    uint32_t code_bytecode, code_local_count, code_stack_size, instruction_size;
    enum line_table_format line_table_format;
    uintptr_t code_type, string_type, bytes_type;
};
void mxp_set_python_layout(const struct mxp_python_layout *layout);
/* `rate` is in samples a second. A forked child starts its own. */
bool mxp_start_sampler(uint32_t rate);

/* Starts the thread that follows waits for a core. The path is empty where there is no quota. */
bool mxp_follow_cores(const char *cpu_stat_path);
const char *mxp_processor(void);

/* Adds what _native.pyi declares to the module mxprof._native. */
bool mxp_export_calls(void);

/* The tap. */
struct mxp_layout {
    bool start_callback;        /* asynchronous functions take a CallbackOnStart */
    bool hidden_storage;        /* the storage profiler is not exported */
    uint32_t ndarray_size;      /* sizeof(NDArray) */
    uint32_t inline_dimensions; /* a shape with more has them on the heap */
    uint32_t node_offsets[4];   /* of NodeAttrs in each kind of executor in nodes.c, or 0 */
};
enum hook {
    HOOK_ENGINE = 1,
    HOOK_NODES = 2,
    HOOK_BACKWARD = 4,
    HOOK_SEGMENTS = 8,
    HOOK_MEMORY = 16,
    HOOK_API = 32,
    HOOK_ONEDNN = 64,
    HOOK_GPU_TIMES = 128
};
bool mxp_open_library(const char *path);
/* The engine is checked at its first use. If it fails, that thread calls `on_refusal`. */
uint32_t mxp_tap(const struct mxp_layout *layout, uint32_t wanted_hooks, void (*on_refusal)(void));
/* Call it before mxp_tap. */
void mxp_record_attribute(const char *name);
bool mxp_is_attached(void);
/* A function for Python to call in place of MXNDArrayFree, or NULL. */
void *mxp_array_freer(void);
bool mxp_redirect(const char *symbol, void *replacement);
/* `graph` is a block's layer, or has this bit and stands for a bound symbol. There the node "" has
 * the suffix of every node that is not named. */
enum { BOUND_GRAPH = 0x40000000 };
void mxp_name_node(uint32_t graph, const char *node, uint32_t layer);
/* Names of nodes that were given before this number last changed may have made way for others. */
uint32_t mxp_node_epoch(void);
uint64_t mxp_node_count(void);
void mxp_attach_vendors(void);

/* The fallback: operator times from MXNet's own profiler. */
void mxp_builtin_switch_off(void);
bool mxp_builtin_start(void);
void mxp_builtin_follow_mode(void);
void mxp_builtin_collect(void);
void mxp_builtin_stop(void);

/* Watches signals, with handlers that libraries find as the defaults that they stand for. And
 * where a program is executed with `variable` set to 1 or to `shown`, it gets `hidden`. */
void mxp_hide_from_libraries(const char *variable, const char *shown, const char *hidden);
/* Does so for the libraries that Python has loaded since, and watches signals again. */
void mxp_follow_libraries(void);

/* The writer. */
struct mxp_run {
    int launcher; /* the pid that began it */
    uint64_t start_unix_ns, max_size;
    const char *id_json, *job_json, *host_json, *other_members_json; /* for a new file's header */
};
bool mxp_start(const struct mxp_run *run);
bool mxp_can_compress(void);
/* Moves to the file at an absolute path, or to none if it is empty. False where the disk has
 * stalled: the move then happens once it answers. */
bool mxp_use_file(const char *path);
/* A file that is new from now on has this for its time 0. */
void mxp_set_run_start(uint64_t unix_ns);
/* Lines of JSON that say who this process is. They go into this file, and each later one. */
void mxp_describe_process(const char *events);
/* Lets `mxprof record` ask for windows. `path` is the trace that this process means to write. */
void mxp_listen(const char *path);
void mxp_flush(void);
void mxp_end(enum ending ending, int status);
void mxp_watch_signals(void);

/* Messages go only to the file that descriptor 2 had when it was last trusted. */
void mxp_trust_stderr(void);
void mxp_say(const char *text, size_t length);

/* Running totals. Times are nanoseconds. */
struct mxp_total {
    uint32_t category, name;
    bool is_counter;
    uint64_t count;
    int64_t sum, min, max, last;
};
struct mxp_health {
    uint64_t dropped, skipped, lost_names;
    uint64_t launches; /* GPU operators of which only the launch was timed */
    bool truncated, replaced_another;
    char path[4096]; /* of the file in use, if there is one */
};
/* What one test queued, waited for and allocated from one line. */
struct mxp_line_cost {
    uint32_t src;
    uint64_t operators, operator_ns, syncs, blocked_ns, bytes_at_peak;
    uint64_t launches; /* the operators whose time on a GPU is not known */
};
enum totals_scope { TOTALS_PROCESS, TOTALS_SINCE_RESET };
/* These return how many rows there are, and fill `rows` only if all fit. */
size_t mxp_totals(enum totals_scope scope, bool reset, struct mxp_total *rows, size_t capacity);
size_t mxp_test_costs(uint32_t test, struct mxp_line_cost *rows, size_t capacity);
uint64_t mxp_test_pending(uint32_t test);
void mxp_forget_test(uint32_t test);
void mxp_health(struct mxp_health *health);

/* Totals over a process and its children. Create or join them before mxp_start. Creating returns
 * the id by which new programs join, or -1. Joining does nothing unless `key` is the creator's. */
int mxp_create_run_totals(const char *key);
void mxp_join_run_totals(int id, const char *key);
struct mxp_sum {
    uint64_t count, ns;
};
struct mxp_run_totals {
    uint64_t children, unended_children;   /* the second are still running, or were killed */
    uint64_t dropped, skipped, lost_names; /* by the children alone */
    struct mxp_sum waits, fetches, custom_python;
};
enum { TOTAL_NAME_SIZE = 100 };
struct mxp_operator_total {
    struct mxp_sum sum;
    char name[TOTAL_NAME_SIZE];
};
void mxp_run_totals(struct mxp_run_totals *totals);
/* Returns how many rows there are, and fills those that fit. */
size_t mxp_run_operators(struct mxp_operator_total *rows, size_t capacity);

#endif
