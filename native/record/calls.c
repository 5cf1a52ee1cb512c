#include "record/calls.h"

#include "base/thread_local.h"
#include "record/gaps.h"
#include "record/rings.h"
#include "vendor/vendor.h"

_Thread_local struct call this_call;
_Atomic uint32_t capture_mode;
struct wakeup capture_resumed[2];
static _Atomic uint32_t current_step, current_test;
static _Thread_local uint64_t last_span_id, last_step_end;

struct origin call_origin(const struct call *call) {
    struct origin origin = call->origin;
    origin.step = atomic_load_explicit(&current_step, memory_order_relaxed);
    origin.test = atomic_load_explicit(&current_test, memory_order_relaxed);
    return origin;
}

bool calls_is_between_dispatches(void) {
    return last_span_id && !is_inside(&this_call, CAT_DISPATCH) &&
           !is_inside(&this_call, CAT_KVSTORE);
}

bool call_is_wanted(const struct call_request *request) {
    if (!current_mode()) return false;
    const struct call *call = &this_call;
    switch (request->category) {
    case CAT_DISPATCH:
        return call->category != CAT_DISPATCH && call->category != CAT_MUTE;
    case CAT_BLOCKING:
    case CAT_DATA:
    case CAT_KVSTORE:
        return !is_inside(call, request->category);
    case CAT_SETUP:
        return !(call->setups & request->scope);
    case CAT_OWNER:
        return call->category != CAT_DISPATCH && call->category != CAT_BLOCKING;
    default:
        return true;
    }
}

static bool has_span(const struct call_request *request) {
    if (request->category == CAT_DISPATCH) return wants_operators(request->flags);
    return request->category != CAT_OWNER && request->category != CAT_MUTE;
}

static void enter(struct call *call, const struct call_request *request) {
    if (request->category == CAT_SETUP) { /* it may hold a whole program, which runs as ever */
        call->setups |= (uint8_t)request->scope;
        return;
    }
    call->category = (uint8_t)request->category;
    call->name = request->name;
    call->origin.src = request->src;
    call->origin.stack = request->stack;
    if (request->category == CAT_CUSTOM) {
        /* A CustomOp's body is a program of its own, even where it runs inside a dispatch. */
        call->origin.custom = request->scope;
        call->inside = 0;
        call->flags = (uint16_t)request->flags;
    } else if (request->category == CAT_LAYER || request->flags & FLAG_SET_UP) {
        call->origin.layer = request->scope;
    } else if (request->category == CAT_DISPATCH) {
        call->flags = (uint16_t)((call->flags & FLAG_BACKWARD) | request->flags);
        call->graph = request->flags & FLAG_BACKWARD ? 0 : call->origin.layer;
        if (request->scope) call->graph = request->scope;
    }
    call->inside |= 1u << request->category;
}

void call_begin(struct open_call *open, const struct call_request *request) {
    struct call *call = ADDRESS_OF_LOCAL(this_call);
    *open = (struct open_call){.outer = *call, .category = (uint8_t)request->category};
    enter(call, request);
    if (!has_span(request)) return;

    open->id = ++last_span_id;
    open->has_vendor_range = vendor_active && request->category == CAT_LAYER;
    if (open->has_vendor_range) vendor_push(request->scope, mxp_text(request->scope));
    struct record record = {.kind = REC_BEGIN,
                            .category = open->category,
                            .id = open->id,
                            .name = request->name,
                            .detail = request->via,
                            .origin = call_origin(call)};
    record.origin.src = request->src;
    record.origin.stack = request->stack;
    rings_emit(&record, NULL);
    if (open->category == CAT_BLOCKING) open->cpu_start = clock_thread_cpu();
    uint64_t asleep = gaps_call_begins(record.time);
    if (asleep) rings_emit(&(struct record){.kind = REC_ASLEEP, .value = asleep}, NULL);
}

static void end_span(const struct open_call *open, uint32_t error, uint32_t flags) {
    bool has_waited = open->category == CAT_BLOCKING || open->category == CAT_DATA;
    uint64_t cpu = has_waited ? clock_thread_cpu() : 0;
    struct record record = {.kind = REC_END,
                            .flags = (uint16_t)flags,
                            .id = open->id,
                            .value = open->cpu_start ? elapsed(open->cpu_start, cpu) : 0,
                            .detail = error};
    rings_emit(&record, NULL);
    gaps_call_ends(record.time, cpu);
}

void call_end(const struct open_call *open, uint32_t error, uint32_t flags) {
    if (open->id) end_span(open, error, flags);
    if (open->has_vendor_range) vendor_pop();
    this_call = open->outer;
}

void calls_reset_in_child(void) {
    capture_mode = 0;
    current_step = 0;
    last_step_end = 0;
    gaps_reset_in_child();
    this_call = (struct call){0};
}

/* The program and a window switch from different threads, so one word holds all that they ask. */
enum { KINDS_SHIFT = 8, KINDS = 0xff << KINDS_SHIFT, FOR_PROGRAM = 1 << 16, FOR_WINDOW = 1 << 17 };

static uint32_t change_mode(uint32_t bits, uint32_t values) {
    uint32_t before = capture_mode, asked, mode;
    do {
        asked = (before & ~(bits | 0xff)) | values;
        mode =
            asked & (FOR_PROGRAM | FOR_WINDOW) ? (asked & KINDS) >> KINDS_SHIFT | MODE_RUNNING : 0;
        if (mode && !(uint8_t)before) gaps_resume(clock_now());
    } while (!atomic_compare_exchange_weak(&capture_mode, &before, asked | mode));
    if (!mode || (uint8_t)before) return mode;
    for (size_t i = FOR_SAMPLER; i <= FOR_CORES; i++) wakeup_send(&capture_resumed[i]);
    wakeup_send(&rings_wakeup);
    return mode;
}

/* A timeline takes only what lies between its records of the mode. */
void mxp_set_mode(uint32_t mode) {
    if (!mode) change_mode(FOR_PROGRAM, 0);
    rings_emit(&(struct record){.kind = REC_MODE, .value = mode}, NULL);
    if (mode) change_mode(FOR_PROGRAM | KINDS, FOR_PROGRAM | mode << KINDS_SHIFT);
}

void mxp_set_kinds(uint32_t kinds) {
    change_mode(KINDS, kinds << KINDS_SHIFT);
}

uint32_t calls_set_window(bool is_open) {
    return change_mode(FOR_WINDOW, is_open ? FOR_WINDOW : 0);
}

void mxp_begin_paused(uint64_t start) {
    rings_emit(&(struct record){.kind = REC_MODE, .id = start}, NULL);
}

void mxp_step(uint32_t index, uint32_t flags, uint32_t src, uint32_t loop, uint32_t model) {
    struct record record = {.kind = REC_STEP,
                            .flags = (uint16_t)flags,
                            .id = index,
                            .value = last_step_end,
                            .name = loop,
                            .detail = model,
                            .origin = {.src = src, .test = current_test, .step = current_step++}};
    if (current_mode()) rings_emit(&record, NULL);
    last_step_end = record.time ? record.time : clock_now();
}

void mxp_set_test(uint32_t test) {
    current_test = test;
}
