#include "tap/invoke.h"

#include <new>

namespace {

/* An OpStatePtr. The copy constructor has it returned in memory. It counts no references, so what
 * MXNet has put in it passes to the caller. */
struct State {
    void *words[2];
    State() {
    }
    State(const State &other) : words{other.words[0], other.words[1]} {
    }
};

void (*receiver)(void *result, INVOKE_PARAMETERS);

State replacement(INVOKE_PARAMETERS) {
    State result;
    receiver(&result, INVOKE_ARGUMENTS);
    return result;
}

} // namespace

void *invoke_replacement(void (*receive)(void *result, INVOKE_PARAMETERS)) {
    receiver = receive;
    return reinterpret_cast<void *>(replacement);
}

void invoke_call(void *original, void *result, INVOKE_PARAMETERS) {
    new (result) State(reinterpret_cast<decltype(&replacement)>(original)(INVOKE_ARGUMENTS));
}
