// NVRTC. Compiling takes host time, and gives a placeholder.
#include <cstring>

#include "calls.h"
#include "clock.h"
#include "settings.h"

API int nvrtcCreateProgram(const void **program) {
    *program = "program";
    return SUCCESS;
}

API int nvrtcCompileProgram() {
    burn_until(now() + settings().compile_ns);
    return SUCCESS;
}

// A kernel keeps its name, so that the log shows it.
API int nvrtcGetLoweredName(void *, const char *expression, const char **name) {
    *name = strdup(expression);
    return SUCCESS;
}

API int nvrtcGetNumSupportedArchs(int *count) {
    *count = 1;
    return SUCCESS;
}

API int nvrtcGetSupportedArchs(int *architectures) {
    architectures[0] = 70;
    return SUCCESS;
}

#define OUTPUT_CALLS(output, text)                                                                 \
    API int nvrtcGet##output##Size(void *, size_t *bytes) {                                        \
        *bytes = sizeof text;                                                                      \
        return SUCCESS;                                                                            \
    }                                                                                              \
    API int nvrtcGet##output(void *, char *buffer) {                                               \
        strcpy(buffer, text);                                                                      \
        return SUCCESS;                                                                            \
    }

// MXNet takes empty code for code that it has yet to compile.
OUTPUT_CALLS(PTX, "code")
OUTPUT_CALLS(CUBIN, "code")
OUTPUT_CALLS(ProgramLog, "")
