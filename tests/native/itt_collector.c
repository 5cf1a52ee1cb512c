/* An ITT collector that logs the tasks it receives.
 *
 * Intel's Python package has no headers, so the layouts are spelled out as offsets. A test runs
 * that package against this collector, which proves them. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>

#include "collector_log.h"

enum { MAJOR_AT = 8, MUTEX_READY_AT = 40, MUTEX_AT = 56, LIBRARY_AT = 96, FUNCTIONS_AT = 120 };
enum { STATE_AT = 160, STATE_LOADED = 4, GROUP_STRUCTURE = 1 << 12 };
#define FIELD(client, type, offset) (*(type *)((client) + (offset)))

struct function {
    const char *name;
    void **slot, *initial, *fallback;
    int group;
};

struct domain {
    int enabled;
    const char *name;
};

struct id {
    uint64_t words[3];
};

static struct domain *create_domain(const char *name) {
    if (behaves_as("declining")) return NULL;
    struct domain *domain = malloc(sizeof *domain);
    *domain = (struct domain){!behaves_as("paused"), strdup(name)};
    return domain;
}

static char **create_name(const char *text) {
    char **handle = malloc(sizeof *handle);
    *handle = strdup(text);
    log_call("itt", "name", "", text);
    return handle;
}

static void begin_task(struct domain *domain, struct id id, struct id parent, char **name) {
    (void)id;
    assert(!parent.words[0]);
    log_call("itt", "begin", domain->name, *name);
}

static void end_task(struct domain *domain) {
    log_call("itt", "end", domain->name, "");
}

static void *handler_for(const struct function *function) {
    if (behaves_as("uninterested") || function->group != GROUP_STRUCTURE) return function->fallback;
    if (!strcmp(function->name, "__itt_domain_create")) return create_domain;
    if (!strcmp(function->name, "__itt_string_handle_create")) return create_name;
    if (!strcmp(function->name, "__itt_task_begin")) return begin_task;
    if (!strcmp(function->name, "__itt_task_end")) return end_task;
    return function->fallback;
}

static bool is_in_mxnet(void *address) {
    Dl_info place;
    return dladdr(address, &place) && strstr(place.dli_fname, "libmxnet");
}

void __itt_api_init(char *client, int groups) {
    assert(FIELD(client, uint64_t, 0) == 0x30DAEE0DECABABED && FIELD(client, long, MAJOR_AT) == 3);
    assert(groups & GROUP_STRUCTURE);
    /* The oneDNN inside MXNet is a client too. Its older ITT leaves the state unset. */
    assert(FIELD(client, int, STATE_AT) == STATE_LOADED || is_in_mxnet(client));
    assert(dlsym(FIELD(client, void *, LIBRARY_AT), __func__) == (void *)__itt_api_init);

    pthread_mutex_t *mutex = &FIELD(client, pthread_mutex_t, MUTEX_AT);
    bool is_recursive = !pthread_mutex_trylock(mutex) && !pthread_mutex_trylock(mutex);
    assert(FIELD(client, long, MUTEX_READY_AT) && is_recursive);
    for (struct function *each = FIELD(client, struct function *, FUNCTIONS_AT); each->name; each++)
        *each->slot = handler_for(each);
    pthread_mutex_unlock(mutex);
    pthread_mutex_unlock(mutex);
}
