#include "history/intervals.h"

#include "stacks/tree.h"

#define SHORTEST (250 * MILLISECOND)
#define LONGEST_BLIP SECOND
#define LONGEST_WITHOUT_STEP (2 * SECOND)
enum { MAX_OPEN_COSTS = 4096, WEIGHT_OF_CHANGE = 50 };

static void accrue(struct level *level, struct current_level *current, uint64_t time) {
    level->mean += (double)current->value * (double)elapsed(current->since, time);
    current->since = later(current->since, time);
}

/* While an interval is open, a level's `mean` is its integral. */
void intervals_note_counter(struct intervals *intervals, const struct event *event) {
    static uint32_t bytes, users;
    if (!users) bytes = text_fixed("bytes"), users = text_fixed("value");
    struct level *level = intervals->open.levels, *end = level + MAX_LEVELS;
    while (level < end && level->name && level->name != event->counter.name) level++;
    if (level == end || event->counter.key == users) return;
    struct current_level *current = &intervals->levels[level - intervals->open.levels];
    if (!level->name) {
        *level = (struct level){event->counter.name, event->counter.key == bytes, event->value,
                                event->value, 0};
        *current = (struct current_level){event->value, intervals->open.from};
    }
    accrue(level, current, event->end);
    current->value = event->value;
    if (event->value < level->low) level->low = event->value;
    if (event->value > level->high) level->high = event->value;
}

static struct held_level *held_of(struct interval *interval, uint32_t device) {
    for (struct held_level *held = interval->held; held < interval->held + MAX_HELD_DEVICES; held++)
        if (!held->device || held->device == device) return held->device = device, held;
    return NULL;
}

static void open_next(struct intervals *intervals, uint64_t now) {
    const struct timeline *timeline = intervals->timeline;
    struct interval *open = &intervals->open;
    open->from = open->until = now;
    open->loop_count = intervals->paused = 0;
    map_clear(&intervals->costs, heap_free);
    intervals->before.busy = step_times_busy(&timeline->steps);
    intervals->before.in_calls = timeline->steps.in_calls.total;
    intervals->before.calls = timeline->steps.call_ns;
    for (size_t i = 0; i < MAX_LEVELS; i++) {
        open->levels[i].low = open->levels[i].high = intervals->levels[i].value;
        open->levels[i].mean = 0;
        intervals->levels[i].since = now;
    }
    for (const struct held_device *own = timeline->memory.held.devices; own; own = own->next) {
        struct held_level *held = held_of(open, own->name);
        if (held) held->peak = own->written_peak;
    }
}

static uint64_t key_of_line(const struct held_device *device, const struct owner *owner) {
    return (uint64_t)device->name << 32 | owner->key.src;
}

static void note_first_held(struct intervals *intervals) {
    map_clear(&intervals->first_held, NULL);
    for (const struct held_device *own = intervals->timeline->memory.held.devices; own;
         own = own->next) {
        const struct owner *owner;
        for (size_t position = 0; (owner = map_next(&own->usage.owners, &position));)
            if (owner->written)
                map_put(&intervals->first_held, key_of_line(own, owner), (void *)owner->written);
    }
}

void intervals_begin(struct intervals *intervals, const struct timeline *timeline, uint64_t now) {
    intervals->timeline = timeline;
    intervals->began = now;
    open_next(intervals, now);
    note_first_held(intervals);
}

void intervals_add_held(struct intervals *intervals, const struct held_step *step) {
    struct held_level *held = step->device ? held_of(&intervals->open, step->device) : NULL;
    if (!held) return;
    held->peak = later(held->peak, step->peak);
    /* The last steps of the timeline are settled only now. */
    if (step->time <= intervals->began) note_first_held(intervals);
}

static void copy_held(const struct intervals *intervals, const struct held_device *device,
                      struct held_level *held) {
    const struct owner *owner;
    for (size_t position = 0; (owner = map_next(&device->usage.owners, &position));) {
        uint64_t first = (uintptr_t)map_get(&intervals->first_held, key_of_line(device, owner));
        struct growing_line line = {owner->key.src, owner->written, elapsed(first, owner->written)};
        held->bytes += owner->written;
        for (struct growing_line *own = held->lines; own < held->lines + GROWING_LINES; own++) {
            if (own->growth >= line.growth) continue;
            struct growing_line smaller = *own;
            *own = line;
            line = smaller;
        }
    }
}

void intervals_copy_open(const struct intervals *intervals, struct interval *copy) {
    const struct timeline *timeline = intervals->timeline;
    *copy = intervals->open;
    uint64_t length = copy->until - copy->from, paused = intervals->paused;
    if (timeline->paused_at) paused += elapsed(later(timeline->paused_at, copy->from), copy->until);
    copy->recorded = elapsed(paused, length);
    copy->busy = elapsed(intervals->before.busy, step_times_busy(&timeline->steps));
    copy->in_calls = elapsed(intervals->before.in_calls, timeline->steps.in_calls.total);
    copy->calls = timeline->steps.call_ns - intervals->before.calls;
    const struct cost *cost;
    for (size_t position = 0; (cost = map_next(&intervals->costs, &position));)
        interval_offer_cost(copy, cost);
    for (size_t i = 0; i < MAX_LEVELS; i++) {
        struct current_level current = intervals->levels[i];
        accrue(&copy->levels[i], &current, copy->until);
        copy->levels[i].mean = current.since > copy->from
                                   ? copy->levels[i].mean / (double)(current.since - copy->from)
                                   : (double)current.value;
    }
    for (const struct held_device *own = timeline->memory.held.devices; own; own = own->next) {
        struct held_level *held = held_of(copy, own->name);
        if (held) copy_held(intervals, own, held);
    }
}

/* From one to the next. A blip, such as an epoch's first steps, is none: its neighbours agree. */
static double lasting_change(const struct intervals *intervals, size_t i) {
    struct interval *const *closed = intervals->closed;
    double change = interval_change(closed[i], closed[i + 1]), across;
    for (size_t blip = later(i, 1); blip <= i + 1 && blip + 1 < intervals->count; blip++)
        if (closed[blip]->recorded < LONGEST_BLIP &&
            (across = interval_change(closed[blip - 1], closed[blip + 1])) < change)
            change = across;
    return change;
}

/* Joins the pair that is shortest for its age, unless the steps' time changes between the two. */
void intervals_limit(struct intervals *intervals, size_t count) {
    struct interval **closed = intervals->closed;
    while (intervals->count > later(count, 1)) {
        size_t best = 0;
        double least = 0;
        for (size_t i = 0; i + 1 < intervals->count; i++) {
            double age = (double)(intervals->open.until - closed[i]->from) + 1;
            double loss = (double)(closed[i]->recorded + closed[i + 1]->recorded) / age;
            if (i && loss >= least) continue;
            double change = lasting_change(intervals, i);
            loss *= 1 + WEIGHT_OF_CHANGE * (change < 2 ? change * change : 4);
            if (!i || loss < least) least = loss, best = i;
        }
        interval_join(closed[best], closed[best + 1]);
        heap_free(closed[best + 1]);
        intervals->count--;
        memmove(closed + best + 1, closed + best + 2,
                (intervals->count - best - 1) * sizeof *closed);
    }
}

static void close_open(struct intervals *intervals) {
    struct interval *closed = heap_take(sizeof *closed);
    if (!closed) return;
    intervals_copy_open(intervals, closed);
    intervals->closed[intervals->count++] = closed;
    open_next(intervals, closed->until);
    intervals_limit(intervals, MAX_INTERVALS);
}

static struct cost cost_at(uint32_t category, uint32_t name, uint32_t src, uint64_t place) {
    uint64_t key = hash_pair((uint64_t)category << 32 | name, place) | 1;
    return (struct cost){category, name, src, key, .count = 1};
}

static void add_cost(struct intervals *intervals, struct cost cost) {
    struct cost *known = intervals->costs.count < MAX_OPEN_COSTS
                             ? map_obtain(&intervals->costs, cost.key, sizeof cost)
                             : map_get(&intervals->costs, cost.key);
    if (!known) return;
    cost.count += known->count;
    cost.ns += known->ns;
    *known = cost;
}

static bool has_steps(const struct timeline *timeline, uint32_t tid) {
    for (const struct track *own = timeline->tracks; own < timeline->tracks + timeline->track_count;
         own++)
        /* A thread that serves one request has its step only at the end. */
        if (own->tid == tid)
            return own->times.has_steps || (timeline->steps.is_threaded && own->times.last_end);
    return false;
}

static void add_sample(struct intervals *intervals, const struct stack_sample *sample) {
    uint32_t id = sample->stack;
    for (; id; id = tree_frame(id)->parent) {
        const struct function *function = tree_function(tree_frame(id)->at.function);
        if (function->path && function->owner == OWNER_USER) break;
        if (function->path && function->owner == OWNER_MXNET) return;
    }
    if (!id) id = sample->stack;
    enum thread_state state = sample->state == THREAD_LOCKED ? THREAD_ASLEEP : sample->state;
    if (!id || (state != THREAD_RUNNING && !has_steps(intervals->timeline, sample->tid))) return;
    struct code_line at = tree_frame(id)->at;
    struct cost cost = cost_at(CAT_NONE, state, id, (uint64_t)at.function << 32 | at.line);
    cost.ns = elapsed(later(sample->start, intervals->open.from), sample->end);
    if (cost.ns) add_cost(intervals, cost);
    /* A sleep is known only once it is over, and what comes next must not be charged with it. */
    for (size_t i = intervals->count; i-- && intervals->closed[i]->until > sample->start;) {
        struct interval *closed = intervals->closed[i];
        cost.ns = elapsed(later(sample->start, closed->from), earlier(sample->end, closed->until));
        if (cost.ns) interval_add_costs(closed, &cost, 1);
    }
}

void intervals_add(struct intervals *intervals, const struct event *event) {
    static const uint32_t costly = 1u << CAT_OPERATOR | 1u << CAT_CUSTOM | 1u << CAT_DISPATCH |
                                   1u << CAT_BLOCKING | 1u << CAT_DATA | 1u << CAT_KVSTORE |
                                   1u << CAT_SETUP | 1u << CAT_PROCESS;
    struct interval *open = &intervals->open;
    open->until = later(open->until, event->end);
    if (event->kind == EVENT_SAMPLE) add_sample(intervals, &event->sample);
    if (event->kind == EVENT_PAUSE)
        intervals->paused += elapsed(later(event->start, open->from), event->end);
    const struct span *span = event->kind == EVENT_SPAN ? event->span : NULL;
    if (!span || !(costly >> span->category & 1) || span->flags & FLAG_LAUNCH_ONLY) return;
    struct cost cost = cost_at(span->category, span->name, span->origin.src, span->origin.src);
    cost.ns = elapsed(later(span->start, intervals->began), span->end);
    add_cost(intervals, cost);
}

/* What came between two entries into a loop, as at the end of an epoch, is not the loop's. */
static void leave_out_other_work(struct step_time *time, const struct known_loop *known) {
    uint64_t fetching = time->parts[PART_DATA] > 0 ? (uint64_t)time->parts[PART_DATA] : 0;
    uint64_t own = known->step_ns ? known->step_ns + fetching : 0;
    if ((known->step_ns && known->steps_in_entry <= 1) || own >= time->ns) return;
    double share = own ? (double)known->step_ns / (double)(time->ns - fetching) : 0;
    for (size_t part = 0; part < TIME_PARTS; part++)
        if (part != PART_DATA || !own)
            time->parts[part] = (int64_t)((double)time->parts[part] * share);
    time->busy = (uint64_t)((double)time->busy * share);
    time->ns = own;
}

static uint64_t follow_loop(struct intervals *intervals, struct step_time *time) {
    struct known_loop *known = intervals->loops, *last = known + KNOWN_LOOPS - 1;
    while (known < last && known->step_ns && !is_same_loop(known->id, time->loop)) known++;
    if (!is_same_loop(known->id, time->loop)) *known = (struct known_loop){.id = time->loop};
    uint64_t before = known->step_ns, whole = time->ns;
    if (time->kind != STEP_OVER) return before;
    if (time->enters_loop) leave_out_other_work(time, known);
    known->step_ns = later(time->ns ? time->ns : whole, 1);
    known->steps_in_entry = time->enters_loop ? 1 : known->steps_in_entry + 1;
    return before;
}

uint64_t intervals_add_step(struct intervals *intervals, struct step_time *time) {
    uint64_t before = follow_loop(intervals, time);
    if (time->kind == REQUEST_SO_FAR) return before;
    struct interval *open = &intervals->open;
    struct loop_sums *loop = interval_loop(open, time->loop);
    if (!loop->tid) loop->tid = time->tid;
    loop->has_threads |= loop->tid != time->tid;
    for (size_t part = 0; part < TIME_PARTS; part++) loop->parts[part] += time->parts[part];
    if (time->kind == REQUEST_OVER) {
        durations_add(&loop->latencies, time->ns, time->index);
        return before;
    }
    loop->first = (uint32_t)earlier(loop->first, time->index);
    loop->last = (uint32_t)later(loop->last, time->index);
    loop->count++;
    loop->entries += time->enters_loop;
    loop->ns += intervals->step_ns = time->ns;
    loop->busy += time->busy;
    if (time->ns) durations_add(&loop->times, time->ns, time->index);
    open->until = later(open->until, time->end);
    if (open->until - open->from >= SHORTEST) close_open(intervals);
    return before;
}

void intervals_advance(struct intervals *intervals, uint64_t now) {
    struct interval *open = &intervals->open;
    open->until = later(open->until, now);
    if (!intervals->timeline->paused_at &&
        open->until - open->from >= later(LONGEST_WITHOUT_STEP, 2 * intervals->step_ns))
        close_open(intervals);
}

void intervals_clear(struct intervals *intervals) {
    while (intervals->count) heap_free(intervals->closed[--intervals->count]);
    map_clear(&intervals->costs, heap_free);
    map_clear(&intervals->first_held, NULL);
    memset(intervals, 0, sizeof *intervals);
}
