#include <immintrin.h>

#include <cstring>

#include "kernel_loops.hpp"

namespace li {
namespace {

struct Avx512 {
    using Ints = __m512i;
    using Floats = __m512;
    static constexpr std::size_t lanes = 16, batch = 8, unpacked_axes = 64;
    static constexpr bool narrow_sums = false;

    static Ints broadcast_quad(const std::uint8_t* values) { return _mm512_broadcastd_epi32(_mm_loadu_si32(values)); }
    static Ints add_products(Ints sum, Ints values, const std::int8_t* query) {
#if defined(__GNUC__)  // with the intrinsic, GCC copies every sum to another register and back
        asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(values), "v"(_mm512_loadu_si512(query)));
        return sum;
#else
        return _mm512_dpbusd_epi32(sum, values, _mm512_loadu_si512(query));
#endif
    }
    static Floats to_floats(Ints value) { return _mm512_cvtepi32_ps(value); }
    static Floats difference(const std::uint8_t* a, const std::uint8_t* b) {
        return to_floats(_mm512_cvtepi8_epi32(_mm_sub_epi8(_mm_loadu_epi8(a), _mm_loadu_epi8(b))));
    }
    static Floats broadcast(float value) { return _mm512_set1_ps(value); }
    static Floats load(const float* source) { return _mm512_loadu_ps(source); }
    static void store(float* target, Floats value) { _mm512_storeu_ps(target, value); }
    static Floats multiply(Floats a, Floats b) { return _mm512_mul_ps(a, b); }
    static Floats multiply_add(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
    static Floats max(Floats a, Floats b) { return _mm512_max_ps(a, b); }
    static float sum(Floats value) { return _mm512_reduce_add_ps(value); }
    static std::uint32_t at_least(Floats a, Floats b) { return _mm512_cmp_ps_mask(a, b, _CMP_GE_OQ); }

    // A plane's bits are a mask register as they stand.
    template <std::size_t planes>
    static void unpack(const std::uint8_t* const (&bits)[planes], const std::uint8_t* table, std::uint8_t* levels) {
        Ints code = _mm512_setzero_si512();
        LI_UNROLL for (std::size_t p = 0; p < planes; ++p) {
            __mmask64 mask;
            std::memcpy(&mask, bits[p], sizeof mask);
            code = _mm512_mask_add_epi8(code, mask, code, _mm512_set1_epi8(static_cast<char>(1 << p)));
        }
        _mm512_storeu_si512(levels, _mm512_shuffle_epi8(_mm512_loadu_si512(table), code));
    }
};

}  // namespace

extern constinit const Kernel avx512_kernel = Loops<Avx512>::kernel("avx512");

}  // namespace li
