#include "model/costs.h"

struct costs *costs_of(struct map *tests, uint32_t test) {
    return test ? map_obtain(tests, test, sizeof(struct costs)) : NULL;
}

static struct mxp_line_cost *line_of(struct costs *costs, uint32_t src) {
    struct mxp_line_cost *line = costs ? map_obtain(&costs->lines, src + 1u, sizeof *line) : NULL;
    if (line) line->src = src;
    return line;
}

void costs_add_span(struct map *tests, const struct span *span, bool is_execution) {
    if (!span->origin.test || (!is_execution && span->category != CAT_BLOCKING)) return;
    struct mxp_line_cost *line = line_of(costs_of(tests, span->origin.test), span->origin.src);
    if (!line) return;
    uint64_t ns = span->end - span->start;
    if (is_execution) {
        line->operators++;
        line->launches += (span->flags & FLAG_LAUNCH_ONLY) != 0;
        line->operator_ns += span->flags & (FLAG_ASYNC | FLAG_LAUNCH_ONLY) ? 0 : ns;
    } else {
        line->syncs++;
        line->blocked_ns += ns;
    }
}

void costs_free(void *costs_or_null) {
    struct costs *costs = costs_or_null;
    if (!costs) return;
    map_clear(&costs->lines, heap_free);
    map_clear(&costs->memory.owners, heap_free);
    heap_free(costs);
}

size_t costs_copy(struct costs *costs, struct mxp_line_cost *rows, size_t capacity) {
    const struct owner *owner;
    for (size_t position = 0; (owner = map_next(&costs->memory.owners, &position));) {
        struct mxp_line_cost *line = line_of(costs, owner->key.src);
        if (line) line->bytes_at_peak = owner_at_peak(owner);
    }
    if (costs->lines.count <= capacity) {
        const struct mxp_line_cost *line;
        for (size_t position = 0; (line = map_next(&costs->lines, &position));) *rows++ = *line;
    }
    return costs->lines.count;
}
