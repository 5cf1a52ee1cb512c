/* C API calls, which announce themselves to MXNet's own profiler whether it runs or not. */
#include "base/texts.h"
#include "record/calls.h"
#include "record/rings.h"
#include "tap/hooks.h"
#include "tap/library.h"

static void (*original_enter)(const char *function);
static void (*original_exit)(void);
static atomic_bool has_recorded; /* until then, no call needs its thread's state */

static void enter_api(const char *function) {
    original_enter(function);
    bool recorded = current_mode() & MODE_API;
    if (!atomic_load_explicit(&has_recorded, memory_order_relaxed)) {
        if (!recorded) return;
        has_recorded = true;
    }
    struct call *call = &this_call;
    call->api_recorded = call->api_recorded << 1 | recorded;
    if (recorded)
        rings_emit(&(struct record){.kind = REC_BEGIN,
                                    .category = CAT_API,
                                    .id = API_SPAN_ID,
                                    .name = text_fixed(function)},
                   NULL);
}

static void end_call(struct call *call) {
    if (call->api_recorded & 1)
        rings_emit(&(struct record){.kind = REC_END, .id = API_SPAN_ID}, NULL);
    call->api_recorded >>= 1;
}

static void exit_api(void) {
    if (atomic_load_explicit(&has_recorded, memory_order_relaxed)) end_call(&this_call);
    original_exit();
}

bool c_api_hook(void) {
    return library_redirect("_ZN5mxnet11on_exit_apiEv", DIRECT_CALLS, (void *)exit_api,
                            ADDRESS_OF(original_exit)) &&
           library_redirect("_ZN5mxnet12on_enter_apiEPKc", DIRECT_CALLS, (void *)enter_api,
                            ADDRESS_OF(original_enter));
}
