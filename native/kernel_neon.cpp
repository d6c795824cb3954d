#include <arm_neon.h>

#include <cstring>

#include "kernel_loops.hpp"

namespace li {
namespace {

struct Neon {
    using Ints = int32x4_t;
    using Floats = float32x4_t;
    static constexpr std::size_t lanes = 4, batch = 2, unpacked_axes = 16;
    static constexpr bool narrow_sums = false;

    // Values have 7 bits, so the signed dot product serves.
    static int8x16_t broadcast_quad(const std::uint8_t* values) {
        std::int32_t quad;
        std::memcpy(&quad, values, sizeof quad);
        return vreinterpretq_s8_s32(vdupq_n_s32(quad));
    }
    static Ints add_products(Ints sum, int8x16_t values, const std::int8_t* query) {
        return vdotq_s32(sum, values, vld1q_s8(query));
    }
    static Floats to_floats(Ints value) { return vcvtq_f32_s32(value); }
    static Floats difference(const std::uint8_t* a, const std::uint8_t* b) {
        return to_floats(vmovl_s16(vget_low_s16(vsubl_s8(vget_low_s8(broadcast_quad(a)), vget_low_s8(broadcast_quad(b))))));
    }
    static Floats broadcast(float value) { return vdupq_n_f32(value); }
    static Floats load(const float* source) { return vld1q_f32(source); }
    static void store(float* target, Floats value) { vst1q_f32(target, value); }
    static Floats multiply(Floats a, Floats b) { return vmulq_f32(a, b); }
    static Floats multiply_add(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
    static Floats max(Floats a, Floats b) { return vmaxq_f32(a, b); }
    static float sum(Floats value) { return vaddvq_f32(value); }
    static std::uint32_t at_least(Floats a, Floats b) {
        static constexpr std::uint32_t bit_of_lane[]{1, 2, 4, 8};
        return vaddvq_u32(vandq_u32(vcgeq_f32(a, b), vld1q_u32(bit_of_lane)));
    }

    template <std::size_t planes>
    static void unpack(const std::uint8_t* const (&bits)[planes], const std::uint8_t* table, std::uint8_t* levels) {
        const uint8x16_t bit_of_axis = vreinterpretq_u8_u64(vdupq_n_u64(0x8040201008040201));
        uint8x16_t code = vdupq_n_u8(0);
        LI_UNROLL for (std::size_t p = 0; p < planes; ++p) {
            const uint8x16_t is_set = vtstq_u8(vcombine_u8(vdup_n_u8(bits[p][0]), vdup_n_u8(bits[p][1])), bit_of_axis);
            code = vorrq_u8(code, vandq_u8(is_set, vdupq_n_u8(static_cast<std::uint8_t>(1 << p))));
        }
        vst1q_u8(levels, vqtbl1q_u8(vld1q_u8(table), code));
    }
};

}  // namespace

extern constinit const Kernel neon_kernel = Loops<Neon>::kernel("neon");

}  // namespace li
