// The truth that tests compare a profile with. It goes to SIM_LOG at exit, for simulated.py.
#pragma once

#include <cstddef>
#include <cstdint>

struct LoggedWork {
    const char *kind;
    const char *name;
    int device;
    uintptr_t stream;
    int thread;
    int64_t launch, start, end;
};

// All names must last until exit.
void log_work(const LoggedWork &work);
void log_allocated(int device, size_t bytes);
void log_sync(const char *call);
// Returns how often the call has been made, this time included.
long log_call(const char *call);
