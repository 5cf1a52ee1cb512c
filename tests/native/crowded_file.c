/* Waves of processes write to one file, and half of them have steps. It fails if the file is ever
 * larger than MAX_SIZE. Usage: FILE */
#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "fake_program.h"
#include "output/file/flusher.h"

enum {
    PROCESSES = 24,
    AT_ONCE = 8,
    OPERATORS = 300,
    OPERATORS_A_STEP = 10,
    OPERATORS_A_WRITE = 100
};

static int work(const char *path, bool has_steps) {
    struct stat status;
    if (!start_writer()) return 2;
    write_to(path);
    mxp_set_mode(MODE_RUNNING | MODE_IMPERATIVE | MODE_MEMORY);
    for (uint32_t id = 1; id <= OPERATORS; id++) {
        char src[32];
        snprintf(src, sizeof src, "script.py:%u", id % 50);
        add_one(id, text_fixed("_plus_scalar"), text_fixed(src));
        if (has_steps && id % OPERATORS_A_STEP == 0)
            mxp_step(id / OPERATORS_A_STEP - 1, 0, text_fixed("script.py:1"), NO_TEXT, NO_TEXT);
        if (id % OPERATORS_A_WRITE) continue;
        mxp_flush();
        while (flusher_served() < id / OPERATORS_A_WRITE) clock_sleep(MILLISECOND);
        if (stat(path, &status) != 0 || status.st_size > atoll(getenv("MAX_SIZE"))) return 1;
    }
    return 0;
}

int main(int count, char **arguments) {
    if (count == 3) return work(arguments[1], *arguments[2] == 's');
    int failures = 0, status;
    for (int i = 0; i < PROCESSES; i++) {
        pid_t pid;
        char *command[] = {arguments[0], arguments[1], i % 2 ? "steps" : "none", NULL};
        if (i >= AT_ONCE && wait(&status) > 0) failures += status != 0;
        failures += posix_spawn(&pid, arguments[0], NULL, NULL, command, environ) != 0;
    }
    while (wait(&status) > 0) failures += status != 0;
    return failures;
}
