/* Prints the nanoseconds to record an event and to read the clock alone, and then, for a producer
 * that runs flat out, its seconds and its dropped events. Usage: FILE. costs.py builds and runs it.
 */
#include "fake_program.h"

enum { BURST = RING_RECORDS / 4, BURSTS = 500, OPERATORS = 1000000 };

static void record(void) {
    rings_emit(&(struct record){.kind = REC_TASK_END}, NULL);
}

static void read_clock(void) {
    clock_now();
}

/* In bursts that fit the ring, so that no wait for room is timed. */
static inline uint64_t time_burst(void (*action)(void)) {
    uint64_t began = clock_now();
    for (size_t i = 0; i < BURST; i++) action();
    return clock_now() - began;
}

static void print_costs(void) {
    uint64_t recording = 0, clock = 0;
    for (size_t burst = 0; burst < BURSTS; burst++) {
        clock += time_burst(read_clock);
        recording += time_burst(record);
        mxp_flush();
    }
    printf("%f %f ", (double)recording / (BURST * BURSTS), (double)clock / (BURST * BURSTS));
}

static void print_flood(void) {
    struct mxp_health health;
    uint32_t name = text_fixed("_plus_scalar"), src = text_fixed("script.py:12");
    uint64_t began = clock_now();
    for (uint64_t id = 1; id <= OPERATORS; id++) add_one(id, name, src);
    mxp_flush();
    mxp_health(&health);
    printf("%f %lu\n", (double)(clock_now() - began) / SECOND, health.dropped);
}

int main(int count, char **arguments) {
    if (count != 2 || !start_writer()) return 2;
    write_to(arguments[1]);
    mxp_set_mode(MODE_RUNNING | MODE_IMPERATIVE | MODE_MEMORY);
    print_costs();
    print_flood();
    return 0;
}
