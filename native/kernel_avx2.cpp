#include <immintrin.h>

#include <cstring>

#include "kernel_loops.hpp"

namespace li {
namespace {

struct Avx2 {
    using Ints = __m256i;
    using Floats = __m256;
    static constexpr std::size_t lanes = 8, batch = 2, unpacked_axes = 32;
    static constexpr bool narrow_sums = true;

    static Ints load_bytes(const void* source) { return _mm256_loadu_si256(static_cast<const Ints*>(source)); }
    static Ints broadcast_quad(const std::uint8_t* values) {
        std::int32_t quad;
        std::memcpy(&quad, values, sizeof quad);
        return _mm256_set1_epi32(quad);
    }
    static Ints add_products(Ints sum, Ints values, const std::int8_t* query) {
        const Ints products = _mm256_maddubs_epi16(values, load_bytes(query));
#if defined(__GNUC__)  // with the intrinsic, GCC regroups an unrolled loop's sums and runs out of registers
        asm("vpaddw %1, %0, %0" : "+x"(sum) : "x"(products));
        return sum;
#else
        return _mm256_add_epi16(sum, products);
#endif
    }
    static Ints add_widened(Ints sum, Ints pairs) {
        return _mm256_add_epi32(sum, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
    }
    static Floats to_floats(Ints value) { return _mm256_cvtepi32_ps(value); }
    static Floats difference(const std::uint8_t* a, const std::uint8_t* b) {
        return to_floats(_mm256_cvtepi8_epi32(_mm_sub_epi8(_mm_loadu_si64(a), _mm_loadu_si64(b))));
    }
    static Floats broadcast(float value) { return _mm256_set1_ps(value); }
    static Floats load(const float* source) { return _mm256_loadu_ps(source); }
    static void store(float* target, Floats value) { _mm256_storeu_ps(target, value); }
    static Floats multiply(Floats a, Floats b) { return _mm256_mul_ps(a, b); }
    static Floats multiply_add(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
    static Floats max(Floats a, Floats b) { return _mm256_max_ps(a, b); }
    static float sum(Floats value) {
        __m128 half = _mm_add_ps(_mm256_castps256_ps128(value), _mm256_extractf128_ps(value, 1));
        half = _mm_add_ps(half, _mm_movehl_ps(half, half));
        return _mm_cvtss_f32(_mm_add_ss(half, _mm_movehdup_ps(half)));
    }
    static std::uint32_t at_least(Floats a, Floats b) { return _mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_GE_OQ)); }

    template <std::size_t planes>
    static void unpack(const std::uint8_t* const (&bits)[planes], const std::uint8_t* table, std::uint8_t* levels) {
        const Ints byte_of_axis = _mm256_setr_epi64x(0, 0x0101010101010101, 0x0202020202020202, 0x0303030303030303);
        const Ints bit_of_axis = _mm256_set1_epi64x(static_cast<long long>(0x8040201008040201));
        Ints code = _mm256_setzero_si256();
        LI_UNROLL for (std::size_t p = planes; p-- > 0;) {
            const Ints bit = _mm256_and_si256(_mm256_shuffle_epi8(broadcast_quad(bits[p]), byte_of_axis), bit_of_axis);
            code = _mm256_sub_epi8(_mm256_add_epi8(code, code), _mm256_cmpeq_epi8(bit, bit_of_axis));
        }
        _mm256_storeu_si256(reinterpret_cast<Ints*>(levels), _mm256_shuffle_epi8(load_bytes(table), code));
    }
};

}  // namespace

extern constinit const Kernel avx2_kernel = Loops<Avx2>::kernel("avx2");

}  // namespace li
