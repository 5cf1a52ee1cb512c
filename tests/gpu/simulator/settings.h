// The environment variables that describe the device. They are read at the first CUDA call.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <string>

constexpr int MAX_GPUS = 16;
constexpr char DEVICE_NAME[] = "Simulated GPU";

inline std::string text_setting(const char *name) {
    const char *text = getenv(name);
    return text ? text : "";
}

inline double number_setting(const char *name, double otherwise) {
    std::string text = text_setting(name);
    return text.empty() ? otherwise : atof(text.c_str());
}

struct Settings {
    int gpus = number_setting("SIM_GPUS", 2);
    size_t memory_bytes = number_setting("SIM_MEM_MB", 16384) * (1 << 20);
    double flops_per_ns = number_setting("SIM_GFLOPS", 1000);
    double bytes_per_ns = number_setting("SIM_GBPS", 10);
    // A kernel whose work is not known, and the least for a product or a convolution.
    int64_t kernel_ns = number_setting("SIM_KERNEL_US", 10) * 1e3;
    // Host time that each launch burns.
    int64_t launch_ns = number_setting("SIM_LAUNCH_US", 0) * 1e3;
    // Device time to autotune one direction of one convolution.
    int64_t tune_ns = number_setting("SIM_TUNE_MS", 0) * 1e6;
    // Host time for NVRTC to compile one program.
    int64_t compile_ns = number_setting("SIM_RTC_MS", 0) * 1e6;
    // Whether the kernels of a device's streams take turns, or overlap freely.
    bool serial = number_setting("SIM_SERIAL", 1);
    // The speed of the events' clock, where the host's is 1.
    double event_clock_rate = 1 + number_setting("SIM_DRIFT_PPM", 0) / 1e6;
    // NAME:N makes that driver call fail from its Nth call on. NAME may leave out a `_v2`.
    std::string failure = text_setting("SIM_FAIL");
    std::string log_path = text_setting("SIM_LOG");
};

// Like all state here it is never destroyed, since MXNet's destructors still make calls.
inline const Settings &settings() {
    static const Settings *values = new Settings;
    return *values;
}
