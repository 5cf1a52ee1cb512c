#include "history/sums.h"

#include "base/hash.h"

enum { MAX_ROWS = 8192 };
/* What a row may lose, in that order. */
enum loss { SPARE_MESSAGE, STACK, LAYER, SIGNATURE, SOURCE, NAME, DOMAIN, MESSAGE, NOTHING };
/* One loss counts as so many doublings of a row's time. */
enum { WEIGHT_OF_LOSS = 3, TIER = 64 + NOTHING * WEIGHT_OF_LOSS, RANKS = (NOTHING + 1) * TIER };

static uint64_t hash_of(const struct sum_key *key) {
    uint64_t hash =
        hash_pair((uint64_t)key->category << 48 | (uint64_t)key->flags << 32 | key->name,
                  (uint64_t)key->src << 32 | key->layer);
    hash = hash_word(hash ^ ((uint64_t)key->custom << 32 | key->detail));
    hash = hash_word(hash ^ ((uint64_t)key->stack << 32 | key->error));
    return hash_word(hash ^ (key->signature ? key->signature->id : 0)) | 1;
}

static void add(struct sums *sums, const struct sum_key *key, uint64_t count, uint64_t ns) {
    struct sum *sum = map_obtain(&sums->rows, hash_of(key), sizeof *sum);
    if (!sum) return;
    if (!sum->count) sum->key = *key;
    if (!sum->count && key->signature) key->signature->references++;
    sum->count += count;
    sum->ns += ns;
}

static void release(void *sum) {
    signature_release(((struct sum *)sum)->key.signature);
    heap_free(sum);
}

static struct sum_key key_of(const struct span *span) {
    enum category category = span->category;
    bool has_stack = category != CAT_DISPATCH && category != CAT_LAYER && category != CAT_API;
    uint16_t flags = FLAG_BACKWARD | FLAG_ASYNC | FLAG_INFERENCE | FLAG_REPLACES;
    if (category == CAT_OPERATOR || category == CAT_CUSTOM)
        flags |= FLAG_LAUNCH_ONLY | FLAG_TRAFFIC;
    return (struct sum_key){.signature = span->signature,
                            .name = span->name,
                            .detail = is_users_category(category) ? span->detail : 0,
                            .src = span->origin.src,
                            .layer = span->origin.layer,
                            .stack = has_stack ? span->origin.stack : 0,
                            .custom = span->origin.custom,
                            .error = span->error,
                            .category = category,
                            .flags = span->flags & flags};
}

/* Messages often differ only by a shape, and would crowd out all else. So only the first of each of
 * a few calls is kept to the last. */
static bool is_spare(struct sums *sums, const struct sum_key *key) {
    for (struct first_error *own = sums->first_errors; own < sums->first_errors + FIRST_ERRORS;
         own++) {
        if (!own->message) *own = (struct first_error){key->name, key->src, key->error};
        if (own->name == key->name && own->src == key->src) return own->message != key->error;
    }
    return true;
}

void sums_add(struct sums *sums, const struct event *event) {
    if (event->kind != EVENT_SPAN && event->kind != EVENT_SAMPLE) return;
    struct sum_key key = event->kind == EVENT_SPAN ? key_of(event->span)
                                                   : (struct sum_key){.detail = event->sample.state,
                                                                      .stack = event->sample.stack};
    key.has_spare_message = key.error && is_spare(sums, &key);
    add(sums, &key, 1, elapsed(event->start, event->end));
    if (sums->rows.count <= MAX_ROWS) return;
    /* Each round goes through all rows, so it must make room for many. */
    while (sums->rows.count > MAX_ROWS / 4 * 3 && sums_coarsen(sums, MAX_ROWS / 2)) {
    }
}

static uint32_t shared_name(void) {
    static uint32_t id;
    return id ? id : (id = text_fixed("(others)"));
}

static enum loss next_loss(const struct sum_key *key) {
    if (key->has_spare_message && key->error != shared_name()) return SPARE_MESSAGE;
    if (key->stack) return STACK;
    if (key->layer) return LAYER;
    if (key->signature) return SIGNATURE;
    if (key->src) return SOURCE;
    if (key->name && key->name != shared_name() && key->category != CAT_STEP) return NAME;
    if (is_users_category(key->category) && key->detail != shared_name()) return DOMAIN;
    return key->error && key->error != shared_name() ? MESSAGE : NOTHING;
}

static struct sum_key coarser(struct sum_key key) {
    uint32_t shared = shared_name();
    switch (next_loss(&key)) {
        // clang-format off
    case STACK: key.stack = 0; break;
    case LAYER: key.layer = 0; break;
    case SIGNATURE: key.signature = NULL; break;
    case SOURCE: key.src = 0; break;
    case DOMAIN: key.detail = shared; break;
    case SPARE_MESSAGE:
    case MESSAGE: key.error = shared; break;
        // clang-format on
    default:
        key.name = shared;
        key.custom = key.custom ? shared : 0;
    }
    return key;
}

/* The lowest loses first. The lines and names that the summary is made of go after all else. */
static size_t rank_of(const struct sum *sum) {
    static const uint32_t essential = 1u << CAT_OPERATOR | 1u << CAT_BLOCKING | 1u << CAT_DATA |
                                      1u << CAT_CUSTOM | 1u << CAT_KVSTORE;
    enum loss loss = next_loss(&sum->key);
    size_t rank = 63 - (size_t)__builtin_clzll(sum->ns | 1);
    bool is_essential = essential >> sum->key.category & 1;
    if (loss == NOTHING) return RANKS - 1;
    bool has_message = sum->key.error && !sum->key.has_spare_message;
    if (loss >= SOURCE && (has_message || sum->key.category == CAT_STEP))
        return MESSAGE * TIER + rank;
    if (loss >= SOURCE && is_essential) return loss * TIER + rank;
    if (loss == DOMAIN || (loss >= SOURCE && sum->key.category == CAT_DISPATCH))
        return TIER + rank + loss;
    /* The time of these is mostly that of other spans. */
    if (!is_essential && sum->key.category != CAT_NONE) rank /= 2;
    return rank + loss * WEIGHT_OF_LOSS;
}

bool sums_coarsen(struct sums *sums, size_t count) {
    uint32_t rows_of_rank[RANKS] = {0};
    struct sum *sum, *chosen = NULL;
    for (size_t position = 0; (sum = map_next(&sums->rows, &position));)
        rows_of_rank[rank_of(sum)]++;
    size_t highest = 0, found = rows_of_rank[0];
    /* A higher tier waits until the lower has nothing left to lose. */
    while (highest < RANKS - 2 && found < count && (!found || (highest + 1) % TIER))
        found += rows_of_rank[++highest];
    for (size_t position = 0; (sum = map_next(&sums->rows, &position));) {
        if (rank_of(sum) > highest) continue;
        sum->next = chosen;
        chosen = sum;
    }
    for (sum = chosen; sum; sum = sum->next) map_remove(&sums->rows, hash_of(&sum->key));
    while ((sum = chosen)) {
        struct sum_key key = coarser(sum->key);
        add(sums, &key, sum->count, sum->ns);
        chosen = sum->next;
        release(sum);
    }
    sums->has_shared_rows |= found > 0;
    return found;
}

void sums_clear(struct sums *sums) {
    map_clear(&sums->rows, release);
    *sums = (struct sums){0};
}
