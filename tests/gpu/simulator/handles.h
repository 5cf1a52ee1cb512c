// The handles of cuBLAS, cuDNN, cuSOLVER and cuRAND, which launch on the stream last set.
#pragma once

#include "streams.h"

struct Handle {
    StreamHandle stream = 0;
};

// The libraries launch through the runtime, so this fails where that does. Null is a handle with
// the default stream.
Status launch_with(const Handle *handle, const Work &work);

// Skips parameters. x86-64 passes it on the stack, as it does each one after the sixth.
template <int count> struct StackWords {
    static_assert(count > 2, "a smaller struct could go in registers");
    uintptr_t words[count];
};
