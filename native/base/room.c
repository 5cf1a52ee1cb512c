#include "base/room.h"

#include <stdatomic.h>

#include "base/clock.h"
#include "messages.h"

static _Atomic size_t shared, taken[TEXT_KINDS], reserves[TEXT_KINDS];
static _Atomic uint64_t lost;

size_t room_left(enum text_kind kind) {
    return earlier(elapsed(shared, SHARED_ROOM), elapsed(taken[kind], ROOM_OF_A_KIND));
}

bool room_take(enum text_kind kind, size_t bytes) {
    if (!room_left(kind))
        return reserves[kind] < RESERVED_ROOM &&
               atomic_fetch_add(&reserves[kind], bytes) < RESERVED_ROOM;
    shared += bytes;
    taken[kind] += bytes;
    return true;
}

uint32_t room_lose_name(void) {
    if (lost++ == 0)
        warn_user("the program's distinct names have filled their %d MB, so more of that kind "
                  "share the row \"(too many names)\". Reuse the names of tasks, counters and "
                  "CustomOps",
                  ROOM_OF_A_KIND >> 20);
    return LOST_TEXT;
}

uint64_t texts_lost(void) {
    return lost;
}
