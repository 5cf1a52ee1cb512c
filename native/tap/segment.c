#include "tap/segment.h"

#include <stdlib.h>

#include "base/texts.h"

/* Cuts up "[a,b]", "a,b" or "[a{name=n;key=(1,2)},b{name=m;}]" in place. */
static void parse_nodes(struct segment *segment, char *text) {
    static const char name_key[] = "{name=";
    while (*(text += strspn(text, "[],"))) {
        struct segment_node *node = &segment->nodes[segment->node_count++];
        size_t length = strcspn(text, "],{");
        node->operator_name = mxp_intern(TEXT_OPERATOR, text, length);
        text += length;
        if (*text != '{') continue;
        char *end = text;
        for (int depth = 0; *end && (depth += (*end == '{') - (*end == '}')) > 0;) end++;
        char *rest = *end ? end + 1 : end;
        if (strncmp(text, name_key, sizeof name_key - 1) == 0) {
            char *name = text + sizeof name_key - 1;
            name[strcspn(name, ";}")] = '\0';
            node->node_name = name;
        }
        text = rest;
    }
}

static void **copy_vector(struct mx_vector *copy, const struct mx_vector *vector, void **room) {
    size_t size = vector_size(vector);
    if (size) memcpy(room, vector->begin, size * sizeof *room);
    *copy = (struct mx_vector){room, room + size, room + size};
    return room + size;
}

struct segment *segment_new(const char *name, const struct mx_vector *reads,
                            const struct mx_vector *writes, int property, bool wait) {
    size_t name_size = strlen(name) + 1, most_nodes = 1;
    for (const char *next = name; *next; next++) most_nodes += strchr("[],}", *next) != NULL;
    size_t variables = vector_size(reads) + vector_size(writes);
    struct segment *segment = calloc(1, sizeof *segment + most_nodes * sizeof *segment->nodes +
                                            variables * sizeof(void *) + 2 * name_size);
    if (!segment) return NULL;
    segment->property = property;
    segment->wait = wait;
    segment->nodes = (struct segment_node *)(segment + 1);
    void **room = copy_vector(&segment->reads, reads, (void **)(segment->nodes + most_nodes));
    room = copy_vector(&segment->writes, writes, room);
    segment->name = memcpy(room, name, name_size);
    parse_nodes(segment, memcpy(segment->name + name_size, name, name_size));
    return segment;
}

void segment_free(struct segment *segment) {
    for (size_t i = 0; segment && i < segment->node_count; i++) free(segment->nodes[i].attributes);
    free(segment);
}
