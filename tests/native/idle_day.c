/* Samples a process that sleeps for a day, and prints the time of each counter in seconds. */
#include <stdio.h>

#include "model/process.h"

static void print_time(struct sink *sink, const struct counter *counter, uint64_t time,
                       int64_t value) {
    (void)sink, (void)counter, (void)value;
    printf("%f\n", (double)time / SECOND);
}

int main(void) {
    struct sink sink = {.counter = print_time};
    struct process_use use = {0};
    for (uint64_t time = 1; time < 24 * 3600 * SECOND; time += 100 * MILLISECOND)
        process_add_sample(&use, &sink, time, 4096, 0);
    return 0;
}
