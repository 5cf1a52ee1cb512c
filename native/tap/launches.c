/* About a hundred functions launch kernels, each with arguments of its own. A stub for each passes
 * them on as it got them, and then tells timing. */
#include "tap/launches.h"

#ifdef __x86_64__

#include <string.h>

#include "base/clock.h"
#include "device/timing.h"
#include "tap/library.h"

#define STUBS 256
#define STUB_BYTES 16
#define TEXT(value) #value
#define NUMBER(macro) TEXT(macro)

static void *targets[STUBS];
static bool is_long[STUBS];
static size_t stub_count;

struct launch {
    void *target;
    uint64_t since;
};

__attribute__((used)) static struct launch before_launch(size_t stub) {
    return (struct launch){targets[stub], is_long[stub] ? clock_now() : 0};
}

__attribute__((used)) static long after_launch(long result, uint64_t since) {
    timing_launched(since, UNIT_KERNELS, 0);
    return result;
}

extern char launch_stubs[] __attribute__((visibility("hidden")));

/* Six integers and eight floats come in registers. No launch has more than 32 words beyond those,
 * and where it has fewer, the rest of the copy is of the caller's frame. */
// clang-format off
__asm__(".pushsection .text\n"
        ".balign " NUMBER(STUB_BYTES) "\n"
        "launch_stubs:\n"
        ".set .Lstub, 0\n"
        ".rept " NUMBER(STUBS) "\n"
        "    endbr64\n"
        "    mov $.Lstub, %r11d\n"
        "    jmp 1f\n"
        "    .balign " NUMBER(STUB_BYTES) "\n"
        "    .set .Lstub, .Lstub + 1\n"
        ".endr\n"
        "1:  .cfi_startproc\n"
        "    push %rbp\n"
        "    .cfi_def_cfa_offset 16\n"
        "    .cfi_offset %rbp, -16\n"
        "    mov %rsp, %rbp\n"
        "    .cfi_def_cfa_register %rbp\n"
        "    sub $16 + 128, %rsp\n" /* for `since`, and the floats */
        "    .irp n, 0, 1, 2, 3, 4, 5, 6, 7\n"
        "        movups %xmm\\n, 16 * \\n(%rsp)\n"
        "    .endr\n"
        "    .irp name, rdi, rsi, rdx, rcx, r8, r9\n"
        "        push %\\name\n"
        "    .endr\n"
        "    mov %r11d, %edi\n"
        "    call before_launch\n"
        "    mov %rdx, -8(%rbp)\n"
        "    .irp name, r9, r8, rcx, rdx, rsi, rdi\n"
        "        pop %\\name\n"
        "    .endr\n"
        "    .irp n, 0, 1, 2, 3, 4, 5, 6, 7\n"
        "        movups 16 * \\n(%rsp), %xmm\\n\n"
        "    .endr\n"
        "    mov $32, %r11d\n"
        "2:  push 8(%rbp, %r11, 8)\n"
        "    dec %r11d\n"
        "    jnz 2b\n"
        "    call *%rax\n"
        "    mov %rax, %rdi\n"
        "    mov -8(%rbp), %rsi\n"
        "    leave\n"
        "    .cfi_def_cfa %rsp, 8\n"
        "    jmp after_launch\n"
        "    .cfi_endproc\n"
        ".popsection\n");
// clang-format on

#define HAS_ANY(name, ...) has_any(name, (const char *const[]){__VA_ARGS__, NULL})

static bool has_any(const char *name, const char *const *parts) {
    while (*parts && !strstr(name, *parts)) parts++;
    return *parts;
}

/* A stream that waits for another has that one's kernels to wait for. */
static bool is_launch(const char *name) {
    return strncmp(name, "cu", 2) == 0 &&
           HAS_ANY(name, "Launch", "Memcpy", "Memset", "StreamWaitEvent", "cublas", "cudnn",
                   "curand", "cusolver", "cusparse", "cufftExec") &&
           !HAS_ANY(name, "Create", "Destroy", "Get", "Set", "Descriptor", "Finalize", "Find",
                    "bufferSize");
}

/* These launch very many kernels, or wait for their result. Any other call's time is the host's. */
static bool lasts_while_device_works(const char *name) {
    return HAS_ANY(name, "RNN", "CTC", "Memcpy", "cusolver", "cusparse", "cufft", "dot", "getr");
}

static void *next_stub(void) {
    return launch_stubs + STUB_BYTES * stub_count;
}

static void hook_import(void *has_cudnn, const struct import *import) {
    *(bool *)has_cudnn |= strcmp(import->name, "cudnnCreate") == 0;
    if (stub_count == STUBS || !is_launch(import->name)) return;
    is_long[stub_count] = lasts_while_device_works(import->name);
    if (library_hook_import(import, next_stub(), &targets[stub_count])) stub_count++;
}

void launches_hook(void) {
    /* 2.0 launches the kernels that it has compiled through a pointer, in this function. */
    stub_count += library_redirect("_ZN5mxnet6common4cuda3rtc6launchEP9CUfunc_st4dim3S5_jPN7mshadow"
                                   "6StreamINS6_3gpuEEEPSt6vectorIPKvSaISD_EE",
                                   DIRECT_CALLS, next_stub(), &targets[stub_count]);
    bool has_cudnn = false;
    library_visit_imports(hook_import, &has_cudnn);
    timing_may_miss_launches = !has_cudnn; /* older wheels have it built in */
}

#else

/* Never called: without the stubs, agent/capture/tap.py does not ask for GPU times. */
void launches_hook(void) {
}

#endif
