/* Prints the nanoseconds to record an event, and the events a second that reach the file.
 * Usage: FILE. costs.py builds and runs it. */
#include "fake_program.h"

enum { BURST = RING_RECORDS / 4, BURSTS = 500, OPERATORS = 1000000 };

/* In bursts that fit the ring, so that no wait for room is timed. */
static double nanoseconds_to_record(void) {
    uint64_t spent = 0;
    for (size_t burst = 0; burst < BURSTS; burst++) {
        uint64_t began = clock_now();
        for (size_t i = 0; i < BURST; i++) rings_emit(&(struct record){.kind = REC_TASK_END}, NULL);
        spent += clock_now() - began;
        mxp_flush();
    }
    return (double)spent / (BURST * BURSTS);
}

/* The producer runs flat out, so a slower disk drops the rest. Only written events count. */
static double events_a_second(void) {
    struct mxp_health health;
    uint32_t name = text_intern("_plus_scalar"), src = text_intern("script.py:12");
    uint64_t began = clock_now();
    for (uint64_t id = 1; id <= OPERATORS; id++) add_one(id, name, src);
    mxp_flush();
    mxp_health(&health);
    return (double)health.events * SECOND / (double)(clock_now() - began);
}

int main(int count, char **arguments) {
    if (count != 2 || !mxp_start()) return 2;
    write_to(arguments[1]);
    mxp_set_mode(MODE_RUNNING | MODE_IMPERATIVE | MODE_MEMORY);
    printf("%f ", nanoseconds_to_record());
    printf("%f\n", events_a_second());
    return 0;
}
