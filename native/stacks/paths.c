#include "stacks/paths.h"

#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "stacks/cells.h"

enum { MAX_KNOWN_GLOBALS = 8 };

/* Each ends with a slash, or is empty. */
static char folders[FOLDER_KINDS][MAX_PATH_SIZE];

static struct {
    _Atomic uintptr_t address;
    enum code_owner owner;
} known_globals[MAX_KNOWN_GLOBALS];

void mxp_set_folder(enum folder folder, const char *path) {
    snprintf(folders[folder], MAX_PATH_SIZE, "%s", path);
}

void mxp_set_owner_of_globals(uintptr_t globals, enum code_owner owner) {
    static _Atomic size_t count;
    size_t number = count++;
    if (number >= MAX_KNOWN_GLOBALS) return;
    known_globals[number].owner = owner;
    known_globals[number].address = globals;
}

/* The rest of the path, or NULL where it is not in the folder. */
static const char *below(enum folder folder, const char *path) {
    size_t length = strlen(folders[folder]);
    return length && strncmp(path, folders[folder], length) == 0 ? path + length : NULL;
}

/* Takes out ".", ".." and doubled slashes. As in os.path.abspath, links are not followed. */
static void normalize(char *path) {
    char *end = path;
    for (const char *part = path; *(part += strspn(part, "/"));) {
        size_t length = strcspn(part, "/");
        if (length == 2 && part[0] == '.' && part[1] == '.') {
            while (end > path && *--end != '/') {
            }
        } else if (length != 1 || part[0] != '.') {
            *end++ = '/';
            end = (char *)memmove(end, part, length) + length;
        }
        part += length;
    }
    *end = '\0';
}

static bool join(char *path, const char *folder, const char *filename) {
    return *folder == '/' &&
           snprintf(path, MAX_PATH_SIZE, "%s/%s", folder, filename) < MAX_PATH_SIZE;
}

/* Python 3.8 keeps the script's path as it was typed, and the program may have moved since. */
static void make_absolute(const char *filename, char *path) {
    char current[MAX_PATH_SIZE];
    bool is_joined = *filename != '/' && *filename != '<' &&
                     ((join(path, folders[FOLDER_RUN], filename) && access(path, F_OK) == 0) ||
                      (getcwd(current, sizeof current) && join(path, current, filename)));
    if (!is_joined) snprintf(path, MAX_PATH_SIZE, "%s", filename);
    if (*path == '/') normalize(path);
}

uint32_t mxp_name_file(const char *filename, const char *function, char *name) {
    struct cell cell = cell_of(filename, function);
    if (cell.number) {
        snprintf(name, MAX_PATH_SIZE, "In[%u]", cell.number);
        return cell.lines_before;
    }
    make_absolute(filename, name);
    const char *rest = below(FOLDER_RUN, name);
    if (rest) memmove(name, rest, strlen(rest) + 1);
    return 0;
}

bool mxp_is_library(const char *filename) {
    const char *script = below(FOLDER_SCRIPTS, filename); /* `pytest`, say */
    return strncmp(filename, "<frozen ", strlen("<frozen ")) == 0 ||
           below(FOLDER_STANDARD_LIBRARY, filename) || strstr(filename, "/site-packages/") ||
           strstr(filename, "/dist-packages/") || (script && !strchr(script, '/'));
}

/* ipykernel 6 starts each of the program's own threads through `run_closure`. */
bool path_is_shells_helper(const char *filename, const char *function) {
    return strstr(filename, "-packages/traitlets/") ||
           (strstr(filename, "-packages/ipykernel/") && strcmp(function, "run_closure") == 0);
}

bool mxp_is_shell(const char *filename, const char *function) {
    return (strstr(filename, "-packages/IPython/") || strstr(filename, "-packages/ipykernel/")) &&
           !path_is_shells_helper(filename, function);
}

enum code_owner path_owner(const char *filename, uintptr_t globals) {
    if (below(FOLDER_AGENT, filename)) return OWNER_AGENT;
    if (below(FOLDER_MXNET, filename)) return OWNER_MXNET;
    if (*filename != '<') return mxp_is_library(filename) ? OWNER_LIBRARY : OWNER_USER;
    for (size_t i = 0; globals && i < MAX_KNOWN_GLOBALS; i++)
        if (known_globals[i].address == globals) return known_globals[i].owner;
    return OWNER_LIBRARY;
}
