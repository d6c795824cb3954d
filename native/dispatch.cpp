// Finds the kernels that both the CPU and the operating system support.
#include <atomic>
#include <stdexcept>
#include <string>

#include "kernel.hpp"

#if defined(LI_NEON) && defined(__linux__)
#include <sys/auxv.h>
#elif defined(LI_X86) && defined(_MSC_VER)
#include <intrin.h>
#endif

namespace li {

extern const Kernel scalar_kernel, avx2_kernel, avx512_kernel, neon_kernel;

namespace {

std::vector<const Kernel*> detect() {
    std::vector<const Kernel*> kernels;
#if defined(LI_X86) && defined(_MSC_VER)
    int basic[4], extended[4];
    __cpuid(basic, 1);
    __cpuidex(extended, 7, 0);
    const auto has = [](unsigned long long word, unsigned long long bits) { return (word & bits) == bits; };
    const auto saved_registers = has(basic[2], 1u << 27) ? _xgetbv(0) : 0;
    if (has(saved_registers, 0xe6) && has(extended[1], 0xc0030000) && has(extended[2], 1u << 11)) {
        kernels.push_back(&avx512_kernel);
    }
    if (has(saved_registers, 0x6) && has(basic[2], 1u << 12) && has(extended[1], 1u << 5)) {
        kernels.push_back(&avx2_kernel);
    }
#elif defined(LI_X86)
    __builtin_cpu_init();
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("avx512vnni")) {
        kernels.push_back(&avx512_kernel);
    }
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) kernels.push_back(&avx2_kernel);
#elif defined(LI_NEON) && defined(__linux__)
    if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) kernels.push_back(&neon_kernel);
#elif defined(LI_NEON) && defined(__APPLE__)
    kernels.push_back(&neon_kernel);
#endif
    kernels.push_back(&scalar_kernel);
    return kernels;
}

std::atomic<const Kernel*>& chosen() {
    static std::atomic<const Kernel*> kernel{available_kernels().front()};
    return kernel;
}

}  // namespace

std::span<const Kernel* const> available_kernels() {
    static const auto kernels = detect();
    return kernels;
}

const Kernel& active_kernel() { return *chosen().load(); }

void use_kernel(std::string_view name) {
    std::string names;
    for (const Kernel* kernel : available_kernels()) {
        if (kernel->name == name) return chosen().store(kernel);
        names.append(names.empty() ? "" : ", ").append(kernel->name);
    }
    throw std::invalid_argument("this CPU has no '" + std::string(name) + "' kernel; choose one of " + names);
}

}  // namespace li
