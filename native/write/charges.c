#include "write/charges.h"

struct bill *charges_bill(struct map *bills, uint32_t test) {
    return test ? map_obtain(bills, test, sizeof(struct bill)) : NULL;
}

static struct mxp_charge *line_of(struct bill *bill, uint32_t src) {
    struct mxp_charge *line = bill ? map_obtain(&bill->lines, src + 1u, sizeof *line) : NULL;
    if (line) line->src = src;
    return line;
}

void charges_add_span(struct map *bills, const struct span *span, bool is_execution) {
    if (!span->origin.test || (!is_execution && span->category != CAT_BLOCKING)) return;
    struct mxp_charge *line = line_of(charges_bill(bills, span->origin.test), span->origin.src);
    if (!line) return;
    uint64_t ns = span->end - span->start;
    if (is_execution) {
        line->operators++;
        line->operator_ns += span->flags & FLAG_ASYNC ? 0 : ns;
    } else {
        line->syncs++;
        line->blocked_ns += ns;
    }
}

size_t charges_copy(struct bill *bill, struct mxp_charge *rows, size_t capacity) {
    const struct account *account;
    for (size_t position = 0; (account = map_next(&bill->memory.accounts, &position));) {
        struct mxp_charge *line = line_of(bill, account->src);
        if (line) line->bytes_at_peak = account_at_peak(account);
    }
    if (bill->lines.count <= capacity) {
        const struct mxp_charge *line;
        for (size_t position = 0; (line = map_next(&bill->lines, &position));) *rows++ = *line;
    }
    return bill->lines.count;
}
