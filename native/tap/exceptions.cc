#include "tap/exceptions.h"

#include <stdexcept>

void call_observing_errors(void (*body)(void *), void (*failed)(void *, const char *),
                           void *argument) {
    try {
        body(argument);
    } catch (const std::exception &error) {
        failed(argument, error.what());
        throw;
    } catch (...) {
        failed(argument, "an unknown C++ exception");
        throw;
    }
}

void call_ignoring_errors(void (*body)(void *), void *argument) {
    try {
        body(argument);
    } catch (const std::exception &) {
    }
}

void throw_error(const char *message) {
    throw std::runtime_error(message);
}

const char *error_message(const void *error) {
    return static_cast<const std::exception *>(error)->what();
}
