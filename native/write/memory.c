#include "write/memory.h"

#include "base/clock.h"
#include "base/heap.h"
#include "base/json.h"

#define COALESCE_WITHIN MILLISECOND
enum { MAX_OWNERS_SHOWN = 50 };

struct sample {
    uint64_t time, bytes;
};

struct device {
    uint32_t name, counter_name, category, key;
    struct ledger ledger;
    uint64_t peak_time;
    uint64_t window_start; /* 0 where no value awaits writing */
    struct sample highest, last;
    struct {
        uint64_t count, min, max, ns, until;
        double byte_ns;
    } use;
};

struct block {
    struct device *device;
    struct account *owner, *test_owner;
    uint64_t size;
    uint32_t late_frees;
};

static void write_sample(struct memory *memory, const struct device *device, struct sample sample) {
    if (stay_admits(memory->stay))
        event_counter(&memory->stay->sink, device->category, device->counter_name, device->key,
                      sample.time, (int64_t)sample.bytes);
}

static void close_window(struct memory *memory, struct device *device) {
    if (!device->window_start) return;
    if (device->highest.bytes > device->last.bytes) write_sample(memory, device, device->highest);
    write_sample(memory, device, device->last);
    device->window_start = 0;
}

/* Call before the live bytes or the recording state change. */
static void accrue_use(const struct memory *memory, struct device *device, uint64_t now) {
    if (memory->is_recorded && device->use.count && now > device->use.until) {
        device->use.ns += now - device->use.until;
        device->use.byte_ns += (double)device->ledger.live * (double)(now - device->use.until);
    }
    device->use.until = later(device->use.until, now);
}

static void observe(struct memory *memory, struct device *device, uint64_t now) {
    if (!memory->is_recorded) return;
    struct sample sample = {now, device->ledger.live};
    if (ledger_observe(&device->ledger)) device->peak_time = now;
    device->use.min = device->use.count++ ? earlier(device->use.min, sample.bytes) : sample.bytes;
    device->use.max = later(device->use.max, sample.bytes);

    if (now >= device->window_start + COALESCE_WITHIN) close_window(memory, device);
    if (!device->window_start || sample.bytes > device->highest.bytes) device->highest = sample;
    if (!device->window_start) device->window_start = now;
    device->last = sample;
}

static struct device *device_for(struct memory *memory, uint32_t packed) {
    struct device *device = map_obtain(&memory->devices, (uint64_t)packed + 1, sizeof *device);
    if (device && !device->name) {
        device->name = device_text("", packed);
        device->counter_name = device_text("Memory: ", packed);
        device->category = text_fixed("Device Storage");
        device->key = text_fixed("bytes");
    }
    return device;
}

static void change(struct memory *memory, const struct block *block, int64_t bytes, uint64_t now) {
    accrue_use(memory, block->device, now);
    account_change(block->owner, bytes);
    observe(memory, block->device, now);
    if (!block->test_owner) return;
    account_change(block->test_owner, bytes);
    ledger_observe(block->test_owner->ledger);
}

void memory_allocate(struct memory *memory, const struct record *record, const struct origin *owner,
                     struct ledger *test) {
    struct device *device = device_for(memory, record->device);
    struct account *account =
        device ? ledger_account(&device->ledger, owner->src, owner->layer) : NULL;
    struct block *block = account ? map_obtain(&memory->blocks, record->id, sizeof *block) : NULL;
    if (!block) return;
    /* MXNet reports a free after the fact, so another thread may get the address first. */
    if (block->size) change(memory, block, -(int64_t)block->size, record->time);
    *block = (struct block){device, account, test ? ledger_account(test, owner->src, 0) : NULL,
                            record->value, block->late_frees + (block->size != 0)};
    change(memory, block, (int64_t)block->size, record->time);
}

void memory_free(struct memory *memory, const struct record *record) {
    struct block *block = map_get(&memory->blocks, record->id);
    if (!block) return; /* allocated before a fork, or before the agent came */
    if (block->late_frees) {
        block->late_frees--;
        return;
    }
    change(memory, block, -(int64_t)block->size, record->time);
    heap_free(map_remove(&memory->blocks, record->id));
}

void memory_set_recorded(struct memory *memory, bool is_recorded, uint64_t now) {
    if (is_recorded == memory->is_recorded) return;
    struct device *device;
    for (size_t position = 0; (device = map_next(&memory->devices, &position));)
        accrue_use(memory, device, now);
    memory->is_recorded = is_recorded;
    for (size_t position = 0; (device = map_next(&memory->devices, &position));)
        observe(memory, device, now);
}

void memory_settle(struct memory *memory) {
    struct device *device;
    for (size_t position = 0; (device = map_next(&memory->devices, &position));)
        close_window(memory, device);
}

void memory_forget_peaks(struct memory *memory, uint64_t now) {
    struct device *device;
    for (size_t position = 0; (device = map_next(&memory->devices, &position));) {
        device->ledger.peak = 0;
        accrue_use(memory, device, now);
        observe(memory, device, now);
    }
}

static void write_owner(struct buffer *out, uint32_t src, uint32_t layer, uint64_t bytes) {
    buffer_add_text(out, "{\"bytes\":");
    json_unsigned(out, bytes);
    if (src) buffer_add_text(out, ",\"src\":"), json_text(out, src);
    if (layer) buffer_add_text(out, ",\"layer\":"), json_text(out, layer);
    buffer_add_text(out, "}");
}

static void write_owners(struct buffer *out, const struct ledger *ledger) {
    const struct account *largest[MAX_OWNERS_SHOWN + 1], *account;
    size_t count = 0;
    for (size_t position = 0; (account = map_next(&ledger->accounts, &position));) {
        uint64_t bytes = account_at_peak(account);
        if (!bytes || !account->src) continue;
        size_t place = count;
        for (; place && account_at_peak(largest[place - 1]) < bytes; place--)
            largest[place] = largest[place - 1];
        largest[place] = account;
        count += count < MAX_OWNERS_SHOWN;
    }
    uint64_t rest = ledger->peak;
    for (size_t i = 0; i < count; i++) {
        rest -= account_at_peak(largest[i]);
        write_owner(out, largest[i]->src, largest[i]->layer, account_at_peak(largest[i]));
        if (i + 1 < count || rest) buffer_add_text(out, ",");
    }
    if (rest) write_owner(out, 0, 0, rest);
}

void memory_write_peaks(const struct memory *memory, const struct event_sink *sink) {
    struct buffer *out = sink->out;
    const char *separator = "";
    const struct device *device;
    buffer_add_text(out, "{");
    for (size_t position = 0; (device = map_next(&memory->devices, &position));) {
        if (!device->ledger.peak) continue;
        buffer_add_text(out, separator);
        separator = ",";
        json_text(out, device->name);
        buffer_add_text(out, ":{\"peak_bytes\":");
        json_unsigned(out, device->ledger.peak);
        buffer_add_text(out, ",\"peak_ts\":");
        json_time(sink, device->peak_time);
        buffer_add_text(out, ",\"live_bytes\":");
        json_unsigned(out, device->ledger.live);
        buffer_add_text(out, ",\"at_peak\":[");
        write_owners(out, &device->ledger);
        buffer_add_text(out, "]}");
    }
    buffer_add_text(out, "}");
}

void memory_copy_totals(struct memory *memory, uint64_t now, struct mxp_total *rows,
                        size_t *count) {
    struct device *device;
    for (size_t position = 0; (device = map_next(&memory->devices, &position));) {
        if (!device->use.count) continue;
        accrue_use(memory, device, now);
        double average =
            device->use.ns ? device->use.byte_ns / (double)device->use.ns : (double)device->use.max;
        rows[(*count)++] = (struct mxp_total){.category = device->category,
                                              .name = device->counter_name,
                                              .is_counter = true,
                                              .count = device->use.count,
                                              .min = (int64_t)device->use.min,
                                              .max = (int64_t)device->use.max,
                                              .last = (int64_t)(average + 0.5)};
    }
}

void memory_reset_totals(struct memory *memory, uint64_t now) {
    struct device *device;
    for (size_t position = 0; (device = map_next(&memory->devices, &position));) {
        memset(&device->use, 0, sizeof device->use);
        device->use.until = now;
    }
}
