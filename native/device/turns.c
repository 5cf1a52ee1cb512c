#include "device/turns.h"

static struct turn *turn_at(struct turns *turns, size_t place) {
    return &turns->claimed[(turns->first + place) % REMEMBERED_TURNS];
}

int64_t turns_claim(struct turns *turns, int64_t start, int64_t end) {
    if (end <= start) return 0;
    struct turn joined = {start, end};
    int64_t free = end - start;
    for (; turns->count && turn_at(turns, turns->count - 1)->end >= start; turns->count--) {
        struct turn last = *turn_at(turns, turns->count - 1);
        int64_t shared =
            (last.end < end ? last.end : end) - (last.start > start ? last.start : start);
        if (shared > 0) free -= shared;
        if (last.start < joined.start) joined.start = last.start;
        if (last.end > joined.end) joined.end = last.end;
    }
    if (turns->count == REMEMBERED_TURNS) {
        turns->first++;
        turns->count--;
    }
    *turn_at(turns, turns->count++) = joined;
    return free;
}
