/* The thread that serves `mxprof record`. It sleeps until a client comes, and needs nothing of the
 * program's. agent/commands/record_agents.py is the other side, and has the messages.
 *
 * The client opens the window's file and hands it over, so this thread shares the flusher's
 * descriptors. The thread's name ends with that of its socket, which is how a client finds it. */
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>

#include "base/threads.h"
#include "control/channel.h"
#include "output/collector.h"
#include "output/file/claim.h"
#include "output/file/flusher.h"

#define PROTOCOL "mxprof-1"
#define FOREVER UINT64_MAX
#define REQUEST_TIMEOUT (10 * SECOND)
/* How long a fork waits to join its parent's window. Past that, it joins as it runs. */
#define JOIN_TIMEOUT (250 * MILLISECOND)
/* After a window, calls and operators that began in it get this long to end. The least is for the
 * times that come late, from a GPU or from MXNet's own profiler. */
#define LEAST_WAIT (150 * MILLISECOND)
#define WAIT_FOR_CALLS (500 * MILLISECOND)
#define WAIT_FOR_ONE SECOND /* operator */
#define WAIT_FOR_ALL (3 * SECOND)

static struct listener {
    struct descriptor socket;
    bool is_open, has_private_table;
    char program_trace[PATH_MAX];
    /* A forked child reads these two, and calls the client itself. */
    char client_name[CHANNEL_NAME_SIZE];
    _Atomic uint64_t window_end;
} listener;

static _Atomic pid_t started_in;
static atomic_bool is_joining;

static void open_socket(void) {
    char name[CHANNEL_NAME_SIZE], title[16];
    if (!(listener.is_open = channel_listen(&listener.socket, name))) return;
    snprintf(title, sizeof title, "mxprof-at-%s", name);
    pthread_setname_np(pthread_self(), title);
}

/* Without a private table the program may close the socket, and poll would never tell. */
static void keep_socket_open(void) {
    if (listener.is_open && descriptor_is_same_file(&listener.socket)) return;
    if (listener.is_open) descriptor_close(&listener.socket);
    open_socket();
}

static bool accept_own_user(struct descriptor *client) {
    if (!channel_accept(&listener.socket, client)) {
        /* It may be out of descriptors, and the caller still there. */
        clock_sleep(10 * MILLISECOND);
        return false;
    }
    if (channel_is_own_users(client)) return true;
    channel_send(client, PROTOCOL " foreign");
    descriptor_close(client);
    return false;
}

static int milliseconds_until(uint64_t deadline) {
    if (!listener.has_private_table || !listener.is_open)
        deadline = earlier(deadline, clock_now() + SECOND);
    if (deadline == FOREVER) return -1;
    return (int)earlier(elapsed(clock_now(), deadline) / MILLISECOND + 1, INT_MAX);
}

/* Whether the client has spoken or gone by then. Others are turned away meanwhile. */
static bool await(const struct descriptor *client, uint64_t deadline) {
    while (clock_now() < deadline) {
        if (!is_joining) keep_socket_open(); /* or its own client could find it a second time */
        struct pollfd ready[] = {{client->number, POLLIN, 0},
                                 {listener.is_open ? listener.socket.number : -1, POLLIN, 0}};
        poll(ready, 2, milliseconds_until(deadline));
        if (ready[0].revents || !descriptor_is_same_file(client)) return true;
        struct descriptor other;
        if (!ready[1].revents || !accept_own_user(&other)) continue;
        channel_send(&other, PROTOCOL " busy");
        descriptor_close(&other);
    }
    return false;
}

static struct window_state finish_window(void) {
    collector_pause_window();
    for (uint64_t paused_at = clock_now(), changed_at = paused_at, pending = 0;;) {
        clock_sleep(LEAST_WAIT / 3);
        struct window_state state = collector_window_state();
        if (state.pending != pending) changed_at = clock_now();
        pending = state.pending;
        uint64_t end = pending ? earlier(changed_at + WAIT_FOR_ONE, paused_at + WAIT_FOR_ALL)
                               : paused_at + (state.has_open_spans ? WAIT_FOR_CALLS : LEAST_WAIT);
        if (clock_now() < end) continue;
        collector_close_window();
        return state;
    }
}

static atomic_bool is_written;

static void note_written(bool unused) {
    (void)unused;
    is_written = true;
}

static void record(const struct descriptor *client, uint64_t ns) {
    uint64_t end = listener.window_end = clock_now() + ns;
    is_joining = false;
    channel_send(client, "started");
    await(client, end);
    listener.window_end = 0;
    struct window_state state = finish_window();
    is_written = false;
    flusher_call(note_written);
    while (!is_written) clock_sleep(MILLISECOND);
    channel_send(client, "done %d %" PRIu64 " %" PRIu64, state.is_full, state.dropped,
                 state.pending);
}

static void serve(const struct descriptor *client) {
    char text[128], id[64], client_name[CHANNEL_NAME_SIZE];
    struct mxp_run run = *collector_run();
    uint64_t ns;
    channel_send(client, PROTOCOL " ready %s", listener.program_trace);
    if (!await(client, clock_now() + REQUEST_TIMEOUT)) return;
    int number = channel_receive(client, text, sizeof text);
    if (number < 0) return;
    if (sscanf(text, "record %18" SCNu64 " %18" SCNu64 " %9d-%19" SCNu64 " %5s", &ns, &run.max_size,
               &run.launcher, &run.start_unix_ns, client_name) != 5) {
        close(number);
        return;
    }
    snprintf(id, sizeof id, "\"%d-%" PRIu64 "\"", run.launcher, run.start_unix_ns);
    run.id_json = id;
    memcpy(listener.client_name, client_name, sizeof client_name);
    struct trace_file *file;
    int error = claim_window(number, &run, &file);
    if (!error && !collector_open_window(file)) {
        trace_file_close(file);
        error = ENOMEM;
    }
    if (error)
        channel_send(client, "failed %d", error);
    else
        record(client, ns);
}

static void run(void) {
    struct descriptor client;
    if (listener.has_private_table) descriptors_note_private();
    if (is_joining && channel_connect(&client, listener.client_name)) {
        if (channel_is_own_users(&client)) serve(&client);
        descriptor_close(&client);
    }
    is_joining = false;
    for (;;) {
        keep_socket_open();
        struct pollfd caller = {listener.is_open ? listener.socket.number : -1, POLLIN, 0};
        if (poll(&caller, 1, milliseconds_until(FOREVER)) <= 0 || !accept_own_user(&client))
            continue;
        serve(&client);
        descriptor_close(&client);
    }
}

static void start(bool has_private_table) {
    static const struct thread thread = {"mxprof-listen", run};
    listener.has_private_table = has_private_table;
    if (!thread_start_permanent(&thread)) is_joining = false;
}

void mxp_listen(const char *path) {
    if (!collector_is_running() || atomic_exchange(&started_in, getpid()) == getpid()) return;
    uint64_t now = clock_now();
    is_joining = now < atomic_exchange(&listener.window_end, 0);
    listener.is_open = false;
    snprintf(listener.program_trace, sizeof listener.program_trace, "%s", path);
    sigset_t signals = signals_block();
    flusher_call(start);
    signals_restore(&signals);
    while (is_joining && clock_now() < now + JOIN_TIMEOUT) clock_sleep(100 * MICROSECOND);
}
