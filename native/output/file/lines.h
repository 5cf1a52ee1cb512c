/* Reads back the lines that json_events.c writes. It is no parser of JSON: inside a string, quotes
 * are escaped, so a quoted key with its colon is found nowhere else. */
#ifndef MXPROF_LINES_H
#define MXPROF_LINES_H

#include "base/buffer.h"

struct slice {
    const char *bytes;
    size_t length;
};

/* With its newline. Empty where no whole event is left. */
struct slice slice_take_line(struct slice *text);
bool slice_has(struct slice text, const char *part);
/* What comes before `part`, or all. */
struct slice slice_before(struct slice text, const char *part);

bool line_is_metadata(struct slice line, const char *name);
/* The first member with that key, as in "\"src\":", up to the end of its string or word. Or empty.
 */
struct slice line_member(struct slice line, const char *key);
/* Without its decimal point, so microseconds come as nanoseconds. 0 where there is none. */
uint64_t line_number(struct slice line, const char *key);

#endif
