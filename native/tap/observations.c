#include "tap/observations.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include "record/record.h"
#include "tap/hooks.h"
#include "tap/library.h"

static _Thread_local uint16_t observed;

/* The processor sets this flag at a subnormal operand. It changes no result, and <fenv.h> hides it,
 * so no program misses it when it is cleared. Arm has no such flag unless it flushes them. */
uint16_t observations_take(void) {
    uint16_t taken = observed;
    observed = 0;
#ifdef __x86_64__
    unsigned status = _mm_getcsr();
    if (!(status & _MM_EXCEPT_DENORM)) return taken;
    _mm_setcsr(status & ~(unsigned)_MM_EXCEPT_DENORM);
    taken |= SAW_SUBNORMAL;
#endif
    return taken;
}

typedef void fall_back(void *function, const void *attrs_or_state, const void *context,
                       const void *inputs, const void *requests, const void *outputs);
static fall_back *original_fallbacks[2];

#define FALLBACK_HOOK(kind)                                                                        \
    static void fall_back_##kind(void *function, const void *attrs_or_state, const void *context,  \
                                 const void *inputs, const void *requests, const void *outputs) {  \
        observed |= SAW_ONEDNN_FALLBACK;                                                           \
        original_fallbacks[kind](function, attrs_or_state, context, inputs, requests, outputs);    \
    }
FALLBACK_HOOK(0)
FALLBACK_HOOK(1)

void fallback_hook(void) {
    library_redirect("_ZN5mxnet15FallBackComputeIPFvRKN4nnvm9NodeAttrsERKNS_9OpContextERKSt6vectorI"
                     "NS_5TBlobESaIS9_EERKS8_INS_9OpReqTypeESaISE_EESD_ES2_EEvT_RKT0_S7_RKS8_INS_7N"
                     "DArrayESaISP_EESI_ST_",
                     DIRECT_CALLS, (void *)fall_back_0, ADDRESS_OF(original_fallbacks[0]));
    library_redirect("_ZN5mxnet15FallBackComputeIPFvRKNS_10OpStatePtrERKNS_9OpContextERKSt6vectorIN"
                     "S_5TBlobESaIS8_EERKS7_INS_9OpReqTypeESaISD_EESC_ES1_EEvT_RKT0_S6_RKS7_INS_7ND"
                     "ArrayESaISO_EESH_SS_",
                     DIRECT_CALLS, (void *)fall_back_1, ADDRESS_OF(original_fallbacks[1]));
}
