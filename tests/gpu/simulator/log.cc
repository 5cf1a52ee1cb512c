#include "log.h"

#include <cstdio>
#include <deque>
#include <map>
#include <string_view>

#include "calls.h"
#include "settings.h"

using Counts = std::map<std::string_view, long>;

static auto &logged_work = *new std::deque<LoggedWork>;
static auto &sync_counts = *new Counts;
static auto &call_counts = *new Counts;
static size_t peak_bytes[MAX_GPUS];

void log_work(const LoggedWork &work) {
    Lock lock;
    if (!settings().log_path.empty()) logged_work.push_back(work);
}

void log_allocated(int device, size_t bytes) {
    Lock lock;
    if (bytes > peak_bytes[device]) peak_bytes[device] = bytes;
}

void log_sync(const char *call) {
    Lock lock;
    sync_counts[call]++;
}

long log_call(const char *call) {
    Lock lock;
    return ++call_counts[call];
}

// A library's destructor runs after the exit handlers, so the log has what they did.
__attribute__((destructor)) static void write_log() {
    if (!owns_device() || settings().log_path.empty()) return;
    Lock lock;
    // The rename means that a process killed here leaves no log, rather than half of one.
    std::string unfinished = settings().log_path + ".part";
    FILE *file = fopen(unfinished.c_str(), "w");
    if (!file) return perror("simulator: SIM_LOG");
    for (const LoggedWork &work : logged_work)
        fprintf(file, "work\t%s\t%s\t%d\t%lu\t%d\t%ld\t%ld\t%ld\n", work.kind, work.name,
                work.device, work.stream, work.thread, work.launch, work.start, work.end);
    for (int device = 0; device < settings().gpus; device++)
        fprintf(file, "peak\t%d\t%zu\n", device, peak_bytes[device]);
    for (auto [call, count] : sync_counts) fprintf(file, "sync\t%s\t%ld\n", call.data(), count);
    for (auto [call, count] : call_counts) fprintf(file, "call\t%s\t%ld\n", call.data(), count);
    if (fclose(file) || rename(unfinished.c_str(), settings().log_path.c_str()))
        perror("simulator: SIM_LOG");
}
