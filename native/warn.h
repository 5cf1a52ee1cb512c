#ifndef MXPROF_WARN_H
#define MXPROF_WARN_H

/* Writes one "mxprof: warning: ..." line to stderr, with control characters replaced. */
void warn_user(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
