#include "history/excerpts.h"

#define KEPT_OF_STALL (3 * SECOND)
#define BETWEEN_ERRORS SECOND
/* In this time a call learns of an operator's error, and one that will hang has begun. */
#define JUST_AFTER MILLISECOND
/* Of the capacity: the most that one excerpt takes, and what comes before an error or a stall. */
enum { EXCERPTS_THAT_FIT = 3, LEAD_INS_THAT_FIT = 8 };
static const size_t MOST_OF[] = {[WHY_QUIET] = 1, [WHY_ERROR] = 2, [WHY_STALL] = 2, [WHY_SLOW] = 3};

static void *append_copy(char **room, const void *bytes, size_t size) {
    *room += size;
    return memcpy(*room - size, bytes, size);
}

static struct kept_event *copy_of(const struct event *event) {
    const struct span *span = event->kind == EVENT_SPAN ? event->span : NULL;
    size_t causes = span ? event->count * sizeof *event->causes : 0;
    size_t size = span ? sizeof *span + causes + (span->on_device ? sizeof *span->on_device : 0)
                       : (event->kind == EVENT_MARKER) * sizeof *event->marker;
    struct kept_event *kept = heap_take(sizeof *kept + size);
    if (!kept) return NULL;
    char *room = (char *)(kept + 1);
    kept->event = *event;
    if (event->kind == EVENT_MARKER) kept->event.marker = append_copy(&room, event->marker, size);
    if (!span) return kept;
    struct span *copy = append_copy(&room, span, sizeof *span);
    kept->event.span = copy;
    copy->causes = NULL;
    if (span->signature) span->signature->references++;
    if (span->on_device)
        copy->on_device = append_copy(&room, span->on_device, sizeof *span->on_device);
    if (event->causes) kept->event.causes = append_copy(&room, event->causes, causes);
    return kept;
}

static void release(struct kept_event *kept) {
    if (kept->event.kind == EVENT_SPAN) signature_release(kept->event.span->signature);
    heap_free(kept);
}

static void append(struct event_list *list, struct kept_event *kept) {
    kept->next = NULL;
    *(list->first ? &list->last->next : &list->first) = kept;
    list->last = kept;
    list->count++;
}

static struct kept_event *take_first(struct event_list *list) {
    struct kept_event *kept = list->first;
    list->first = kept->next;
    list->count--;
    return kept;
}

static bool is_in(const struct excerpt *excerpt, const struct event *event) {
    return event->end > excerpt->from && event->start <= excerpt->until;
}

uint64_t excerpts_whole_from(const struct excerpts *excerpts, const struct event *event) {
    uint64_t from = event->end > excerpts->recent_from ? excerpts->recent_from : UINT64_MAX;
    for (size_t i = 0; i < excerpts->count; i++)
        if (is_in(&excerpts->chosen[i], event)) from = earlier(from, excerpts->chosen[i].from);
    return from;
}

static void keep_or_sum(struct excerpts *excerpts, struct kept_event *kept) {
    for (size_t i = 0; i < excerpts->count; i++) {
        if (!is_in(&excerpts->chosen[i], &kept->event)) continue;
        append(&excerpts->older, kept);
        return;
    }
    sums_add(excerpts->sums, &kept->event);
    release(kept);
}

static size_t count_in(const struct excerpts *excerpts, const struct excerpt *excerpt) {
    size_t count = 0;
    for (const struct kept_event *kept = excerpts->older.first; kept; kept = kept->next)
        count += is_in(excerpt, &kept->event);
    return count;
}

/* What follows the moment goes first, and then its start. */
static void shorten(const struct excerpts *excerpts, struct excerpt *excerpt, size_t most) {
    uint64_t end = excerpt->at + (excerpt->why == WHY_SLOW ? excerpt->ns : JUST_AFTER);
    size_t count;
    while ((count = count_in(excerpts, excerpt)) > most && excerpt->until > end)
        excerpt->until = end + (excerpt->until - end) / 4;
    const struct excerpt whole = *excerpt;
    for (const struct kept_event *kept = excerpts->older.first; count > most; kept = kept->next) {
        if (!is_in(&whole, &kept->event)) continue;
        excerpt->from = later(excerpt->from, kept->event.end);
        count--;
    }
}

static uint64_t score_of(const struct excerpt *excerpt) {
    return excerpt->why == WHY_ERROR ? excerpt->at : excerpt->ns;
}

/* The one of the lowest score, or NULL. */
static struct excerpt *least_of(struct excerpts *excerpts, enum reason why, size_t *count) {
    struct excerpt *least = NULL;
    *count = 0;
    for (struct excerpt *own = excerpts->chosen; own < excerpts->chosen + excerpts->count; own++) {
        if (own->why != why) continue;
        if (!least || score_of(own) < score_of(least)) least = own;
        ++*count;
    }
    return least;
}

static void drop(struct excerpts *excerpts, struct excerpt *excerpt) {
    *excerpt = excerpts->chosen[--excerpts->count];
}

/* False where each reason is down to one. */
static bool drop_spare(struct excerpts *excerpts) {
    for (enum reason why = WHY_SLOW; why != WHY_QUIET; why--) {
        size_t count;
        struct excerpt *least = least_of(excerpts, why, &count);
        if (count > 1) return drop(excerpts, least), true;
    }
    return false;
}

static void limit_older(struct excerpts *excerpts) {
    size_t each = excerpts->capacity / EXCERPTS_THAT_FIT, all = excerpts->capacity - each;
    for (;;) {
        for (size_t i = excerpts->count; i--;) {
            struct excerpt *excerpt = &excerpts->chosen[i];
            shorten(excerpts, excerpt, each);
            if (excerpt->from >= excerpt->until || !each) drop(excerpts, excerpt);
        }
        struct event_list before = excerpts->older;
        excerpts->older = (struct event_list){0};
        while (before.first) keep_or_sum(excerpts, take_first(&before));
        if (excerpts->older.count <= all) return;
        if (!drop_spare(excerpts)) each = each * 2 / 3;
    }
}

static void limit_recent(struct excerpts *excerpts) {
    while (excerpts->recent.count > excerpts->capacity / EXCERPTS_THAT_FIT) {
        struct kept_event *kept = take_first(&excerpts->recent);
        excerpts->recent_from = later(excerpts->recent_from, kept->event.end);
        keep_or_sum(excerpts, kept);
    }
}

void excerpts_limit(struct excerpts *excerpts, size_t capacity) {
    excerpts->capacity = capacity;
    limit_recent(excerpts);
    limit_older(excerpts);
}

static void offer(struct excerpts *excerpts, struct excerpt excerpt) {
    size_t count;
    struct excerpt *rival = least_of(excerpts, excerpt.why, &count);
    if (count < MOST_OF[excerpt.why]) rival = NULL;
    /* Requests that were held up together are one moment. */
    for (struct excerpt *own = excerpts->chosen; own < excerpts->chosen + excerpts->count; own++) {
        if (own->why != excerpt.why || own->at >= excerpt.at + excerpt.ns ||
            excerpt.at >= own->at + own->ns)
            continue;
        rival = own;
        if (own->until >= excerpt.from) excerpt.from = earlier(excerpt.from, own->from);
    }
    if (excerpt.from >= excerpt.until || (rival && score_of(rival) >= score_of(&excerpt))) return;
    *(rival ? rival : &excerpts->chosen[excerpts->count++]) = excerpt;
}

static size_t lead_in_of(const struct excerpts *excerpts) {
    return excerpts->capacity / LEAD_INS_THAT_FIT;
}

static uint64_t start_of_lead_in(const struct excerpts *excerpts, uint64_t time) {
    size_t count = 0;
    uint64_t from = excerpts->recent_from;
    const struct kept_event *kept;
    for (kept = excerpts->recent.first; kept; kept = kept->next) count += kept->event.end <= time;
    for (kept = excerpts->recent.first; count > lead_in_of(excerpts); kept = kept->next, count--)
        from = later(from, earlier(kept->event.end, time));
    return from;
}

/* Samples and counters go on in a stall, and may push out its lead-in before it is known as one. */
void excerpts_advance(struct excerpts *excerpts, uint64_t now) {
    size_t count;
    struct excerpt *quiet = least_of(excerpts, WHY_QUIET, &count);
    uint64_t at = excerpts->last_progress, ns = elapsed(at, now);
    if (quiet) quiet->ns = ns;
    if (!quiet && (ns >= STALL || excerpts->since_progress > lead_in_of(excerpts)))
        offer(excerpts, (struct excerpt){.why = WHY_QUIET,
                                         .from = start_of_lead_in(excerpts, at),
                                         .until = at + KEPT_OF_STALL,
                                         .at = at,
                                         .ns = ns});
}

/* A quiet time was a stall if a call or a training loop waited through it. A pause is none. */
static void note_progress(struct excerpts *excerpts, const struct event *event) {
    if (event->end <= excerpts->last_progress) return;
    size_t count;
    excerpts_advance(excerpts, event->end);
    struct excerpt *quiet = least_of(excerpts, WHY_QUIET, &count);
    excerpts->last_progress = event->end;
    excerpts->since_progress = 0;
    if (!quiet) return;
    struct excerpt stall = *quiet;
    drop(excerpts, quiet);
    stall.why = WHY_STALL;
    if (event->kind == EVENT_PAUSE) stall.ns = elapsed(stall.at, event->start);
    stall.until = earlier(stall.until, stall.at + stall.ns + JUST_AFTER);
    bool has_waited = event->kind == EVENT_SPAN && event->start < stall.at + stall.ns / 2;
    if (stall.ns >= STALL && (has_waited || excerpts->is_training)) offer(excerpts, stall);
}

void excerpts_add(struct excerpts *excerpts, const struct event *event) {
    if (event->kind == EVENT_SPAN || event->kind == EVENT_PAUSE)
        note_progress(excerpts, event);
    else if (excerpts->since_progress++ == lead_in_of(excerpts))
        excerpts_advance(excerpts, event->end);
    struct kept_event *kept = event->start >= excerpts->began ? copy_of(event) : NULL;
    if (kept)
        append(&excerpts->recent, kept);
    else
        sums_add(excerpts->sums, event);
    if (event->kind == EVENT_SPAN && event->span->error &&
        elapsed(excerpts->last_error, event->end) >= BETWEEN_ERRORS) {
        uint64_t at = excerpts->last_error = event->end;
        offer(excerpts, (struct excerpt){.why = WHY_ERROR,
                                         .from = start_of_lead_in(excerpts, at),
                                         .until = at + JUST_AFTER,
                                         .at = at});
    }
    limit_recent(excerpts);
    if (excerpts->older.count > excerpts->capacity) limit_older(excerpts);
}

void excerpts_offer_step(struct excerpts *excerpts, const struct step_time *time, uint64_t usual) {
    excerpts->is_training = !time->loop.is_inference;
    uint64_t at = time->end - time->ns, margin = 2 * earlier(usual, time->ns);
    if (at < excerpts->began || time->end <= excerpts->recent_from) return;
    offer(excerpts, (struct excerpt){WHY_SLOW, later(at - margin, excerpts->recent_from),
                                     time->end + margin, at, time->ns, time->loop, time->index});
}

void excerpts_begin(struct excerpts *excerpts, struct sums *sums, size_t capacity, uint64_t now) {
    *excerpts = (struct excerpts){
        .sums = sums, .capacity = capacity, .began = now, .recent_from = now, .last_progress = now};
}

void excerpts_clear(struct excerpts *excerpts) {
    while (excerpts->recent.first) release(take_first(&excerpts->recent));
    while (excerpts->older.first) release(take_first(&excerpts->older));
}
