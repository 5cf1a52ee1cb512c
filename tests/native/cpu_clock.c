/* Preloaded, it holds the process to one CPU, and gives the agent the process's CPU time in place
 * of the monotonic clock. Times in the trace then do not depend on what else the machine runs. */
#include <link.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static _Atomic uintptr_t agent_start, agent_end;

__attribute__((constructor)) static void stay_on_one_cpu(void) {
    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET(sched_getcpu(), &only);
    sched_setaffinity(0, sizeof only, &only);
}

static int find_agent(struct dl_phdr_info *info, size_t size, void *unused) {
    (void)size, (void)unused;
    if (!strstr(info->dlpi_name, "/_native.abi3.so")) return 0;
    agent_start = info->dlpi_addr;
    for (const ElfW(Phdr) *at = info->dlpi_phdr; at < info->dlpi_phdr + info->dlpi_phnum; at++)
        if (at->p_type == PT_LOAD && at->p_flags & PF_X)
            agent_end = info->dlpi_addr + at->p_vaddr + at->p_memsz;
    return 1;
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    uintptr_t caller = (uintptr_t)__builtin_return_address(0);
    if (!agent_end) dl_iterate_phdr(find_agent, NULL);
    if (clock == CLOCK_MONOTONIC && caller >= agent_start && caller < agent_end)
        clock = CLOCK_PROCESS_CPUTIME_ID;
    return (int)syscall(SYS_clock_gettime, clock, now);
}
