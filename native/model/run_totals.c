/* The table is a System V segment that is marked for removal at once. Linux still lets a new
 * program attach it by its id, and frees it with its last process. So it needs no file, and no
 * descriptor that the program could close. */
#include "model/run_totals.h"

#include <stdio.h>
#include <sys/shm.h>
#include <unistd.h>

enum { OPERATOR_ROWS = 2048, MAX_PROBES = 64, KEY_SIZE = 128 };

struct sum {
    _Atomic uint64_t count, ns;
};

struct operator_row {
    _Atomic uint64_t hash; /* of the whole name; 0 in a free row */
    struct sum sum;
    atomic_bool is_named;
    char name[TOTAL_NAME_SIZE];
};

struct table {
    char key[KEY_SIZE];
    _Atomic uint64_t children, ended_children, dropped, skipped, lost_names;
    struct sum waits, fetches, custom_bodies, custom_waits;
    struct operator_row operators[OPERATOR_ROWS + 1]; /* the last is for names that find no row */
};

static struct table *table; /* NULL where nobody would read it */
static pid_t creator;
static bool is_child;
static struct process_report reported;

static struct table *attach(int id) {
    void *address = shmat(id, NULL, 0);
    return address == (void *)-1 ? NULL : address;
}

int mxp_create_run_totals(const char *key) {
    static struct table unshared;
    int id = shmget(IPC_PRIVATE, sizeof *table, 0600);
    struct table *shared = id < 0 ? NULL : attach(id);
    if (id >= 0) shmctl(id, IPC_RMID, NULL);
    table = shared ? shared : &unshared;
    snprintf(table->key, KEY_SIZE, "%s", key);
    creator = getpid();
    return shared ? id : -1;
}

/* The id may come from another host or another run, or have been reused. */
void mxp_join_run_totals(int id, const char *key) {
    struct shmid_ds status;
    if (shmctl(id, IPC_STAT, &status) != 0 || status.shm_segsz != sizeof *table) return;
    struct table *found = attach(id);
    if (found && strncmp(found->key, key, KEY_SIZE - 1) == 0)
        table = found;
    else if (found)
        shmdt(found);
}

void run_totals_begin_process(void) {
    is_child = table && creator != getpid();
    reported = (struct process_report){.lost_names = texts_lost()};
    if (is_child) table->children++;
}

/* A count may also fall, as after an exec that failed. Unsigned sums wrap around to match. */
void run_totals_report(struct process_report report) {
    if (!is_child) return;
    table->dropped += report.dropped - reported.dropped;
    table->skipped += report.skipped - reported.skipped;
    table->lost_names += report.lost_names - reported.lost_names;
    table->ended_children += (uint64_t)(report.has_ended - reported.has_ended);
    reported = report;
}

/* Whoever finds a row unnamed names it, since the process that took it may have died. */
static struct sum *sum_in(struct operator_row *row, const struct text *name) {
    if (!row->is_named) {
        memcpy(row->name, name->bytes, earlier(name->length, TOTAL_NAME_SIZE - 1));
        row->is_named = true;
    }
    return &row->sum;
}

static struct sum *sum_of_operator(const struct text *name) {
    for (size_t probe = 0; name->hash && probe < MAX_PROBES; probe++) {
        struct operator_row *row = &table->operators[(name->hash + probe) % OPERATOR_ROWS];
        uint64_t hash = row->hash;
        if (!hash && atomic_compare_exchange_strong(&row->hash, &hash, name->hash))
            hash = name->hash;
        if (hash == name->hash) return sum_in(row, name);
    }
    return sum_in(&table->operators[OPERATOR_ROWS], text_get(LOST_TEXT));
}

static void add(struct sum *sum, const struct span *span) {
    sum->ns += span->end - span->start;
    sum->count++;
}

static bool is_custom_body(const struct text *name) {
    static const char ending[] = "::pure_python";
    size_t length = sizeof ending - 1;
    return name->length >= length && strcmp(name->bytes + name->length - length, ending) == 0;
}

/* As in `mxprof summary`: a `Custom` operator stands for all that its body did, and communication
 * in flight is no operator time. */
void run_totals_add_span(const struct span *span) {
    if (!table) return;
    switch (span->category) {
    case CAT_OPERATOR:
        if (!(span->flags & FLAG_ASYNC && is_communication(span->name)) &&
            !(span->flags & FLAG_TRAFFIC))
            add(sum_of_operator(text_get(span->name)), span);
        break;
    case CAT_BLOCKING:
        add(&table->waits, span);
        if (span->origin.custom) add(&table->custom_waits, span);
        break;
    case CAT_DATA:
        add(&table->fetches, span);
        break;
    case CAT_CUSTOM:
        if (is_custom_body(text_get(span->name))) add(&table->custom_bodies, span);
        break;
    }
}

static struct mxp_sum copy_of(const struct sum *sum) {
    return (struct mxp_sum){sum->count, sum->ns};
}

void mxp_run_totals(struct mxp_run_totals *totals) {
    *totals = (struct mxp_run_totals){0};
    if (!table) return;
    /* First, so that all the work of the children that it counts is in what follows. */
    uint64_t ended = table->ended_children;
    totals->children = table->children;
    totals->unended_children = totals->children - ended;
    totals->dropped = table->dropped;
    totals->skipped = table->skipped;
    totals->lost_names = table->lost_names;
    totals->waits = copy_of(&table->waits);
    totals->fetches = copy_of(&table->fetches);
    totals->custom_python = copy_of(&table->custom_bodies);
    totals->custom_python.ns = elapsed(table->custom_waits.ns, totals->custom_python.ns);
}

size_t mxp_run_operators(struct mxp_operator_total *rows, size_t capacity) {
    size_t count = 0;
    for (size_t i = 0; table && i <= OPERATOR_ROWS; i++) {
        const struct operator_row *row = &table->operators[i];
        if (!row->sum.count || count++ >= capacity) continue;
        rows[count - 1].sum = copy_of(&row->sum);
        memcpy(rows[count - 1].name, row->name, TOTAL_NAME_SIZE);
    }
    return count;
}
