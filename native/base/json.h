/* JSON values. All escaping happens here. */
#ifndef MXPROF_JSON_H
#define MXPROF_JSON_H

#include "base/buffer.h"

/* Any bytes, in quotes. A byte that is not UTF-8 becomes the four characters \xNN. */
void json_string(struct buffer *out, const char *text, size_t length);
void json_unsigned(struct buffer *out, uint64_t value);
void json_integer(struct buffer *out, int64_t value);
/* Nanoseconds, as microseconds with three decimals. */
void json_microseconds(struct buffer *out, uint64_t ns);

#endif
