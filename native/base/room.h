/* One allowance of memory for all that is never freed: names, and the rows that are kept by name.
 *
 * No kind may take all of it, and each has a small reserve besides. So a flood of one kind takes
 * no other's names, and floods of every kind together still fit. Lock-free. */
#ifndef MXPROF_ROOM_H
#define MXPROF_ROOM_H

#include "api.h"

enum { SHARED_ROOM = 6 << 20, ROOM_OF_A_KIND = 4 << 20, RESERVED_ROOM = 128 << 10 };

/* False where the kind has no room left. The last taker may overdraw. */
bool room_take(enum text_kind kind, size_t bytes);
/* What the kind may still take, without its reserve. */
size_t room_left(enum text_kind kind);

/* Counts a name that found no room, warns of the first, and returns LOST_TEXT. */
uint32_t room_lose_name(void);
uint64_t texts_lost(void);

#endif
