// An event is the time at which its stream reaches it.
#pragma once

#include "streams.h"

// A number that is never given out again, so that use after destruction shows.
using EventHandle = uintptr_t;

EventHandle create_event(unsigned flags);
void destroy_event(EventHandle handle);
void record_event(EventHandle handle, StreamHandle stream);
// 0 for an event that was never recorded, which counts as complete.
int64_t event_time(EventHandle handle);

Status query_event(EventHandle handle);
void wait_for_event(EventHandle handle);
Status elapsed_time(float *milliseconds, EventHandle start, EventHandle end);
