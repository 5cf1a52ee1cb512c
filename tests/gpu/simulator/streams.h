// A stream is the time at which it drains. Work moves that time on, and computes nothing.
#pragma once

#include <cstdint>
#include <vector>

#include "calls.h"

// A number that is never given out again, so that use after destruction shows.
using StreamHandle = uintptr_t;

// The parts of a device that work at the same time.
enum Engine { COMPUTE, COPY_TO_DEVICE, COPY_TO_HOST, COPY_TO_PEER, ENGINES };

struct Work {
    const char *name; // must last until exit
    int64_t duration;
    Engine engine = COMPUTE;
    const char *kind = "kernel";
};

using Graph = std::vector<Work>;

Work small_kernel(const char *name);
Work arithmetic_kernel(const char *name, double flops);
Work transfer(const char *name, Engine engine, double bytes);

StreamHandle create_stream(unsigned flags);
void destroy_stream(StreamHandle handle);
bool is_default_stream(StreamHandle handle);
int stream_device(StreamHandle handle);

// Returns when the work will end, or 0 if the stream captured it.
int64_t launch(StreamHandle handle, const Work &work);
void launch_graph(StreamHandle handle, const Graph &graph);
// Holds the stream's later work back until `time`. Returns when the stream gets that far.
int64_t hold_stream(StreamHandle handle, int64_t time);

Status wait_for_stream(StreamHandle handle);
void wait_for_device(int device);

enum CaptureMode { CAPTURE_GLOBAL, CAPTURE_THREAD_LOCAL, CAPTURE_RELAXED };
Status begin_capture(StreamHandle handle, CaptureMode mode);
Status end_capture(StreamHandle handle, Graph **graph);
bool is_capturing(StreamHandle handle);
CaptureMode exchange_capture_mode(CaptureMode mode);
// Whether asking about an event on this thread would invalidate a capture.
bool would_break_capture();
