/* Forks add more names than the run's table has rows, all at once. Prints each row. */
#include <inttypes.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "model/run_totals.h"

enum { CHILDREN = 4, NAMES = 3000, TURNS = 20 };

static void add_spans(void) {
    char name[32];
    run_totals_begin_process();
    for (int i = 0; i < NAMES * TURNS; i++) {
        snprintf(name, sizeof name, "op%d", i % NAMES);
        run_totals_add_span(&(struct span){
            .end = 7, .category = CAT_OPERATOR, .name = text_intern(TEXT_OPERATOR, name)});
    }
}

int main(void) {
    static struct mxp_operator_total rows[NAMES];
    if (mxp_create_run_totals("key") < 0) return 2;
    for (int i = 0; i < CHILDREN; i++) {
        if (fork()) continue;
        add_spans();
        _exit(0);
    }
    for (int status; wait(&status) > 0;)
        if (status) return 1;
    size_t count = mxp_run_operators(rows, NAMES);
    for (size_t i = 0; i < count; i++)
        printf("%s\t%" PRIu64 "\t%" PRIu64 "\n", rows[i].name, rows[i].sum.count, rows[i].sum.ns);
    return 0;
}
