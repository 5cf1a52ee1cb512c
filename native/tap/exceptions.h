/* The two things that the tap needs C++ for. */
#ifndef MXPROF_EXCEPTIONS_H
#define MXPROF_EXCEPTIONS_H

#ifdef __cplusplus
extern "C" {
#endif

/* Calls body(argument). If it throws, calls failed(argument, message), and rethrows. */
void call_observing_errors(void (*body)(void *), void (*failed)(void *, const char *),
                           void *argument);
void call_ignoring_errors(void (*body)(void *), void *argument);
void throw_error(const char *message);

/* what() of a dmlc::Error. */
const char *error_message(const void *error);

#ifdef __cplusplus
}
#endif

#endif
