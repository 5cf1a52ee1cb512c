#include "calls.h"

#include <atomic>
#include <csignal>
#include <cstdio>
#include <unistd.h>
#include <unwind.h>

#include "contexts.h"
#include "log.h"
#include "settings.h"

static std::recursive_mutex shared_state;
// A process id, because the program's fork handlers would run before one registered here.
static std::atomic<pid_t> owner;
static std::atomic<bool> torn_down;
static thread_local const char *current_call = "a library call";

const char *status_text(int status) {
    switch (status) {
    case SUCCESS:
        return "no error";
    case INVALID_VALUE:
        return "invalid argument";
    case OUT_OF_MEMORY:
        return "out of memory";
    case NOT_INITIALIZED:
        return "initialization error";
    case INVALID_DEVICE:
        return "invalid device ordinal";
    case INVALID_CONTEXT:
        return "invalid device context";
    case ILLEGAL_STATE:
        return "the operation cannot be performed in the present state";
    case NOT_READY:
        return "device not ready";
    case UNSUPPORTED_IN_CAPTURE:
        return "operation not permitted when stream is capturing";
    case UNKNOWN_ERROR:
        return "unknown error";
    }
    return nullptr;
}

Lock::Lock() : lock_guard(shared_state) {
}

void misuse(const char *what) {
    dprintf(STDERR_FILENO, "simulator: %s: %s\n", current_call, what);
    abort();
}

bool owns_device() {
    return owner == getpid();
}

static bool is_forked_child() {
    return owner && !owns_device();
}

void initialize() {
    if (owner) return;
    Lock lock;
    if (owner) return;
    if (settings().gpus > MAX_GPUS) misuse("SIM_GPUS is too large");
    // As in cudart, so exit handlers that were registered earlier run after the teardown.
    atexit([] { torn_down = true; });
    owner = getpid();
}

bool is_device(int device) {
    return device >= 0 && device < settings().gpus;
}

static _Unwind_Reason_Code find_signal_frame(_Unwind_Context *frame, void *found) {
    _Unwind_GetIPInfo(frame, static_cast<int *>(found));
    return *static_cast<int *>(found) ? _URC_END_OF_STACK : _URC_NO_REASON;
}

// Unwinding is slow, so it is left to threads that block a signal. A handler blocks its own,
// unless it has SA_NODEFER.
static bool is_in_signal_handler() {
    sigset_t blocked{};
    pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
    int found = 0;
    if (!sigisemptyset(&blocked)) _Unwind_Backtrace(find_signal_frame, &found);
    return found;
}

static bool is_set_to_fail(const std::string &call, long count) {
    const std::string &failure = settings().failure;
    size_t colon = failure.find(':');
    if (colon == std::string::npos) return false;
    std::string name = failure.substr(0, colon);
    return (call == name || call == name + "_v2") && count >= atol(&failure[colon + 1]);
}

Status enter_driver(const char *call, Needs needs) {
    current_call = call;
    if (is_forked_child()) misuse("called in a forked child");
    if (torn_down) misuse("called after teardown");
    if (is_in_signal_handler()) misuse("called in a signal handler");
    long count = log_call(call);
    if (needs == NEEDS_CONTEXT && !current_context()) misuse("no context is current");
    if (needs == NEEDS_INIT && !owner) return NOT_INITIALIZED;
    return !settings().failure.empty() && is_set_to_fail(call, count) ? UNKNOWN_ERROR : SUCCESS;
}

Status enter_runtime(const char *call, Needs needs) {
    current_call = call;
    if (is_forked_child()) return NOT_INITIALIZED;
    initialize();
    if (needs == NEEDS_CONTEXT && !current_context()) set_context(primary_context(0));
    return SUCCESS;
}
