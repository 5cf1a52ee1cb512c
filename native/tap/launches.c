/* About a hundred functions launch kernels, each with arguments of its own. A stub for each notes
 * the launch, and jumps on with the registers and the stack as it found them.
 *
 * To take another call for a launch, or to miss one, only moves the start of an operator's time by
 * as long as the host spent in between. */
#include "tap/launches.h"

#include <string.h>

#include "device/timing.h"
#include "tap/library.h"

#define STUBS 256
#define STUB_BYTES 16
#define TEXT(value) #value
#define NUMBER(macro) TEXT(macro)

static void *targets[STUBS];
static size_t stub_count;

__attribute__((used)) static void *note_launch(size_t stub) {
    timing_launch(UNIT_KERNELS, 0);
    return targets[stub];
}

extern char launch_stubs[] __attribute__((visibility("hidden")));

// clang-format off
__asm__(".pushsection .text\n"
        ".balign " NUMBER(STUB_BYTES) "\n"
        "launch_stubs:\n"
        ".set stub, 0\n"
        ".rept " NUMBER(STUBS) "\n"
        "    endbr64\n"
        "    mov $stub, %r11d\n"
        "    jmp 1f\n"
        "    .balign " NUMBER(STUB_BYTES) "\n"
        "    .set stub, stub + 1\n"
        ".endr\n"
        "1:  .cfi_startproc\n"
        "    .irp register, rdi, rsi, rdx, rcx, r8, r9, rax\n"
        "        push %\\register\n"
        "        .cfi_adjust_cfa_offset 8\n"
        "    .endr\n"
        "    sub $128, %rsp\n"
        "    .cfi_adjust_cfa_offset 128\n"
        "    .irp n, 0, 1, 2, 3, 4, 5, 6, 7\n"
        "        movups %xmm\\n, 16 * \\n(%rsp)\n"
        "    .endr\n"
        "    mov %r11d, %edi\n"
        "    call note_launch\n"
        "    mov %rax, %r11\n"
        "    .irp n, 0, 1, 2, 3, 4, 5, 6, 7\n"
        "        movups 16 * \\n(%rsp), %xmm\\n\n"
        "    .endr\n"
        "    add $128, %rsp\n"
        "    .cfi_adjust_cfa_offset -128\n"
        "    .irp register, rax, r9, r8, rcx, rdx, rsi, rdi\n"
        "        pop %\\register\n"
        "        .cfi_adjust_cfa_offset -8\n"
        "    .endr\n"
        "    jmp *%r11\n"
        "    .cfi_endproc\n"
        ".popsection\n");
// clang-format on

static bool is_launch(const char *name) {
    static const char *const beginnings[] = {"cudaLaunch", "cuLaunch", "cudaMemcpy", "cudaMemset",
                                             "cublas",     "cudnn",    "curand",     "cusolver",
                                             "cusparse",   "cufftExec"};
    static const char *const others[] = {"Create",     "Destroy",  "Get",  "Set",
                                         "Descriptor", "Finalize", "Find", "bufferSize"};
    bool is_launch = false;
    for (size_t i = 0; i < sizeof beginnings / sizeof *beginnings; i++)
        is_launch |= strncmp(name, beginnings[i], strlen(beginnings[i])) == 0;
    for (size_t i = 0; is_launch && i < sizeof others / sizeof *others; i++)
        is_launch = !strstr(name, others[i]);
    return is_launch;
}

static void *next_stub(void) {
    return launch_stubs + STUB_BYTES * stub_count;
}

static void hook_import(void *unused, const char *name, void **slot) {
    (void)unused;
    if (stub_count == STUBS || !is_launch(name)) return;
    if ((targets[stub_count] = library_import(name)) && library_write(slot, next_stub()))
        stub_count++;
}

void launches_hook(void) {
    /* 2.0 launches the kernels that it has compiled through a pointer, in this function. */
    stub_count += library_redirect("_ZN5mxnet6common4cuda3rtc6launchEP9CUfunc_st4dim3S5_jPN7mshadow"
                                   "6StreamINS6_3gpuEEEPSt6vectorIPKvSaISD_EE",
                                   DIRECT_CALLS, next_stub(), &targets[stub_count]);
    library_visit_imports(hook_import);
}
