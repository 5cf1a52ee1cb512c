/* C API calls, which announce themselves to MXNet's own profiler whether it runs or not. */
#include "base/texts.h"
#include "record/calls.h"
#include "record/rings.h"
#include "tap/hooks.h"
#include "tap/library.h"

static void (*original_enter)(const char *function);
static void (*original_exit)(void);

static void enter_api(const char *function) {
    original_enter(function);
    struct call *call = &this_call;
    bool recorded = current_mode() & MODE_API;
    call->api_recorded = call->api_recorded << 1 | recorded;
    if (recorded)
        rings_emit(&(struct record){.kind = REC_BEGIN,
                                    .category = CAT_API,
                                    .id = API_SPAN_ID,
                                    .name = text_fixed(function)},
                   NULL);
}

static void exit_api(void) {
    struct call *call = &this_call;
    if (call->api_recorded & 1)
        rings_emit(&(struct record){.kind = REC_END, .id = API_SPAN_ID}, NULL);
    call->api_recorded >>= 1;
    original_exit();
}

bool c_api_hook(void) {
    return library_redirect("_ZN5mxnet11on_exit_apiEv", DIRECT_CALLS, (void *)exit_api,
                            ADDRESS_OF(original_exit)) &&
           library_redirect("_ZN5mxnet12on_enter_apiEPKc", DIRECT_CALLS, (void *)enter_api,
                            ADDRESS_OF(original_enter));
}
