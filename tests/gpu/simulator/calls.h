// What every exported call starts with: the checks of the process, and the thread's context.
#pragma once

#include <mutex>

// Calls declare only the parameters up to the last one that they read, which x86-64 allows.
#define API extern "C" __attribute__((visibility("default")))

// The driver and the runtime give these the same numbers.
enum Status {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NOT_INITIALIZED = 3,
    INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201,
    ILLEGAL_STATE = 401,
    NOT_READY = 600,
    UNSUPPORTED_IN_CAPTURE = 900,
    UNKNOWN_ERROR = 999,
};

// Null for a number that is none of these.
const char *status_text(int status);

// One lock guards all that threads share. Nothing sleeps while it holds it.
struct Lock : std::lock_guard<std::recursive_mutex> {
    Lock();
};

// Prints `simulator: <call>: <what>` and aborts. Real CUDA may forgive a misuse, or hide it.
[[noreturn]] void misuse(const char *what);

// Whether this process initialised CUDA itself, and is not a fork of the one that did.
bool owns_device();
void initialize();
bool is_device(int device);

enum Needs { NEEDS_NOTHING, NEEDS_INIT, NEEDS_CONTEXT };
Status enter_driver(const char *call, Needs needs);
// The runtime provides what it needs by itself.
Status enter_runtime(const char *call, Needs needs);

#define DRIVER_CALL(needs)                                                                         \
    if (Status refusal = enter_driver(__func__, needs)) return refusal
#define RUNTIME_CALL(needs)                                                                        \
    if (Status refusal = enter_runtime(__func__, needs)) return refusal
