#include "model/children.h"

#include <pthread.h>
#include <sys/wait.h>

enum { SLOTS = 256 };
/* Who was in a group is unknown, so its signal explains any death by that signal for this long. */
#define GROUP_SIGNAL_LASTS (5 * SECOND)

/* The latest of a kind. `what` is a pid above a signal's number, or 0 in a free slot. */
static struct signal_log {
    struct {
        _Atomic uint64_t time, what;
        _Atomic unsigned unread; /* a bit for each reader */
    } slots[SLOTS];
    _Atomic unsigned count;
} sent, deaths;

static void forget_in_child(void) {
    for (size_t i = 0; i < SLOTS && i < deaths.count; i++) deaths.slots[i].unread = 0;
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, forget_in_child);
}

static void note(struct signal_log *log, int pid, int signal_number) {
    size_t slot = log->count++ % SLOTS;
    log->slots[slot].time = clock_now();
    log->slots[slot].what = (uint64_t)(pid > 0 ? pid : 0) << 8 | (uint8_t)signal_number;
    log->slots[slot].unread = ~0u;
}

void children_note_signal_sent(int pid, int signal_number) {
    if (signal_number) note(&sent, pid, signal_number);
}

void children_note_death(int pid, int signal_number) {
    note(&deaths, pid, signal_number);
}

static void note_zombie(void) {
    static int last_zombie;
    siginfo_t child = {0};
    if (waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT) != 0 || child.si_pid == last_zombie)
        return;
    last_zombie = child.si_pid;
    if (child.si_pid && (child.si_code == CLD_KILLED || child.si_code == CLD_DUMPED))
        children_note_death(child.si_pid, child.si_status);
}

static bool was_sent(uint64_t what, uint64_t time) {
    for (size_t i = 0; i < SLOTS; i++) {
        bool is_recent = elapsed(sent.slots[i].time, time) < GROUP_SIGNAL_LASTS;
        if (sent.slots[i].what == what || (sent.slots[i].what == (what & 0xff) && is_recent))
            return true;
    }
    return false;
}

void children_report(struct sink *sink, uint64_t window_start) {
    unsigned reader = window_start ? 2 : 1;
    note_zombie();
    for (size_t i = 0; i < SLOTS && i < deaths.count; i++) {
        if (!(atomic_fetch_and(&deaths.slots[i].unread, ~reader) & reader)) continue;
        uint64_t what = deaths.slots[i].what, time = deaths.slots[i].time;
        if (time >= window_start)
            sink->child_death(sink, &(struct child_death){time, (int)(what >> 8), what & 0xff,
                                                          was_sent(what, time)});
    }
}
