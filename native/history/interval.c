#include "history/interval.h"

struct loop_sums *interval_loop(struct interval *interval, struct loop_id id) {
    for (size_t i = 0; i < interval->loop_count; i++)
        if (is_same_loop(interval->loops[i].id, id)) return &interval->loops[i];
    if (interval->loop_count >= NAMED_LOOPS && (id.src || id.lines))
        return interval_loop(interval, (struct loop_id){.is_inference = id.is_inference});
    struct loop_sums *loop = &interval->loops[interval->loop_count++];
    *loop = (struct loop_sums){.id = id, .first = UINT32_MAX};
    return loop;
}

void interval_offer_cost(struct interval *interval, const struct cost *cost) {
    size_t place = interval->cost_count;
    interval->cost_count += place < MAX_COSTS;
    for (; place && interval->costs[place - 1].ns < cost->ns; place--)
        if (place < MAX_COSTS) interval->costs[place] = interval->costs[place - 1];
    if (place < MAX_COSTS) interval->costs[place] = *cost;
}

static void join_loop(struct loop_sums *loop, const struct loop_sums *more) {
    loop->first = (uint32_t)earlier(loop->first, more->first);
    loop->last = (uint32_t)later(loop->last, more->last);
    if (!loop->tid) loop->tid = more->tid;
    loop->has_threads |= more->has_threads || loop->tid != more->tid;
    loop->count += more->count;
    loop->entries += more->entries;
    loop->ns += more->ns;
    loop->busy += more->busy;
    for (size_t part = 0; part < TIME_PARTS; part++) loop->parts[part] += more->parts[part];
    durations_join(&loop->times, &more->times);
    durations_join(&loop->latencies, &more->latencies);
}

void interval_add_costs(struct interval *interval, const struct cost *costs, size_t cost_count) {
    struct cost all[2 * MAX_COSTS];
    size_t count = interval->cost_count;
    memcpy(all, interval->costs, sizeof interval->costs);
    for (const struct cost *cost = costs; cost < costs + cost_count; cost++) {
        struct cost *same = all;
        while (same < all + count && same->key != cost->key) same++;
        if (same == all + count) {
            all[count++] = *cost;
        } else {
            same->count += cost->count;
            same->ns += cost->ns;
        }
    }
    interval->cost_count = 0;
    for (size_t i = 0; i < count; i++) interval_offer_cost(interval, &all[i]);
}

static void join_level(struct level *level, const struct level *next, double share_of_next) {
    if (!level->name) *level = *next;
    if (next->low < level->low) level->low = next->low;
    if (next->high > level->high) level->high = next->high;
    level->mean += (next->mean - level->mean) * share_of_next;
}

void interval_join(struct interval *interval, const struct interval *next) {
    interval->until = next->until;
    interval->recorded += next->recorded;
    interval->busy += next->busy;
    interval->in_calls += next->in_calls;
    interval->calls += next->calls;
    for (size_t i = 0; i < next->loop_count; i++)
        join_loop(interval_loop(interval, next->loops[i].id), &next->loops[i]);
    interval_add_costs(interval, next->costs, next->cost_count);
    double share = (double)next->recorded / (double)later(interval->recorded, 1);
    for (size_t i = 0; i < MAX_LEVELS; i++)
        join_level(&interval->levels[i], &next->levels[i], share);
    for (size_t i = 0; i < MAX_HELD_DEVICES; i++) {
        uint64_t peak = later(interval->held[i].peak, next->held[i].peak);
        interval->held[i] = next->held[i];
        interval->held[i].peak = peak;
    }
}

static double change_of(const struct durations *before, const struct durations *after) {
    double one = durations_median(before), other = durations_median(after);
    return one < 1 || other < 1 ? 0 : (one > other ? one / other : other / one) - 1;
}

double interval_change(const struct interval *interval, const struct interval *next) {
    double change = 0, ns = 1;
    for (size_t i = 0; i < interval->loop_count; i++) {
        for (size_t j = 0; j < next->loop_count; j++) {
            const struct loop_sums *before = &interval->loops[i], *after = &next->loops[j];
            if (!is_same_loop(before->id, after->id)) continue;
            double own = change_of(&before->latencies, &after->latencies);
            /* The time between a server's steps is its load's doing. */
            if (!before->has_threads && change_of(&before->times, &after->times) > own)
                own = change_of(&before->times, &after->times);
            change += own * (double)(before->ns + after->ns);
            ns += (double)(before->ns + after->ns);
        }
    }
    return change / ns;
}
