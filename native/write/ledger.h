/* Live bytes by owner, and each owner's share at the peak.
 *
 * A new peak copies nothing. It starts a new epoch, and an owner saves its share the first time
 * that it changes afterwards. */
#ifndef MXPROF_LEDGER_H
#define MXPROF_LEDGER_H

#include "base/map.h"

struct ledger {
    uint64_t live, peak, epoch;
    struct map accounts;
};

struct account {
    struct ledger *ledger;
    uint32_t src, layer;
    uint64_t live, saved, saved_in_epoch;
};

static inline struct account *ledger_account(struct ledger *ledger, uint32_t src, uint32_t layer) {
    struct account *account =
        map_obtain(&ledger->accounts, ((uint64_t)src << 32 | layer) + 1, sizeof *account);
    if (!account) return NULL;
    account->ledger = ledger;
    account->src = src;
    account->layer = layer;
    return account;
}

static inline uint64_t account_at_peak(const struct account *account) {
    return account->saved_in_epoch == account->ledger->epoch ? account->saved : account->live;
}

static inline void account_change(struct account *account, int64_t bytes) {
    account->saved = account_at_peak(account);
    account->saved_in_epoch = account->ledger->epoch;
    account->live += (uint64_t)bytes;
    account->ledger->live += (uint64_t)bytes;
}

/* True where the bytes now live are a new peak. */
static inline bool ledger_observe(struct ledger *ledger) {
    if (ledger->live <= ledger->peak) return false;
    ledger->peak = ledger->live;
    ledger->epoch++;
    return true;
}

#endif
