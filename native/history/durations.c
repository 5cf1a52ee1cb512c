#include "history/durations.h"

#include <string.h>

/* How much joining a bin with the next would blur them. */
static double blur(const struct bin *bin) {
    double gap = (bin[1].ns - bin[0].ns) / (bin[0].ns + 1);
    return gap * gap / (1 / (double)bin[0].count + 1 / (double)bin[1].count);
}

void durations_limit(struct durations *durations, size_t bin_count) {
    struct bin *bins = durations->bins;
    while (durations->bin_count > later(bin_count, 1)) {
        struct bin *least = bins, *last = &bins[--durations->bin_count];
        double least_blur = blur(least);
        for (struct bin *bin = bins + 1; bin < last; bin++)
            if (blur(bin) < least_blur) least_blur = blur(least = bin);
        least->count += least[1].count;
        least->ns += (least[1].ns - least->ns) * (double)least[1].count / (double)least->count;
        memmove(least + 1, least + 2, (size_t)(last - least - 1) * sizeof *bins);
    }
}

static void add_bin(struct durations *durations, struct bin bin) {
    size_t place = durations->bin_count++;
    for (; place && durations->bins[place - 1].ns > bin.ns; place--)
        durations->bins[place] = durations->bins[place - 1];
    durations->bins[place] = bin;
    durations_limit(durations, MAX_BINS);
}

static void note_longest(struct durations *durations, uint64_t ns, uint32_t index) {
    if (ns <= durations->longest) return;
    durations->longest = ns;
    durations->slowest = index;
}

void durations_add(struct durations *durations, uint64_t ns, uint32_t index) {
    add_bin(durations, (struct bin){(double)ns, 1});
    note_longest(durations, ns, index);
}

void durations_join(struct durations *durations, const struct durations *more) {
    for (size_t i = 0; i < more->bin_count; i++) add_bin(durations, more->bins[i]);
    note_longest(durations, more->longest, more->slowest);
}

double durations_median(const struct durations *durations) {
    uint64_t count = 0, so_far = 0;
    for (size_t i = 0; i < durations->bin_count; i++) count += durations->bins[i].count;
    for (size_t i = 0; i < durations->bin_count; i++)
        if (2 * (so_far += durations->bins[i].count) >= count) return durations->bins[i].ns;
    return 0;
}
