// One lane and no intrinsics: the reference for the other kernels, and what runs where none of them can.
#include "kernel_loops.hpp"

namespace li {
namespace {

struct Scalar {
    using Ints = std::int32_t;
    using Floats = float;
    static constexpr std::size_t lanes = 1, batch = 1, unpacked_axes = block_axes;
    static constexpr bool narrow_sums = false;

    static const std::uint8_t* broadcast_quad(const std::uint8_t* values) { return values; }
    static Ints add_products(Ints sum, const std::uint8_t* values, const std::int8_t* query) {
        for (std::size_t i = 0; i < 4; ++i) sum += values[i] * query[i];
        return sum;
    }
    static Floats to_floats(Ints value) { return static_cast<float>(value); }
    static Floats difference(const std::uint8_t* a, const std::uint8_t* b) { return static_cast<float>(*a - *b); }
    static Floats broadcast(float value) { return value; }
    static Floats load(const float* source) { return *source; }
    static void store(float* target, Floats value) { *target = value; }
    static Floats multiply(Floats a, Floats b) { return a * b; }
    static Floats multiply_add(Floats a, Floats b, Floats c) { return a * b + c; }
    static Floats max(Floats a, Floats b) { return a > b ? a : b; }
    static float sum(Floats value) { return value; }
    static std::uint32_t at_least(Floats a, Floats b) { return a >= b; }

    template <std::size_t planes>
    static void unpack(const std::uint8_t* const (&bits)[planes], const std::uint8_t* table, std::uint8_t* levels) {
        for (std::size_t axis = 0; axis < unpacked_axes; ++axis) {
            std::size_t code = 0;
            for (std::size_t p = 0; p < planes; ++p) code |= std::size_t{(bits[p][axis / 8] >> axis % 8) & 1u} << p;
            levels[axis] = table[code];
        }
    }
};

}  // namespace

extern constinit const Kernel scalar_kernel = Loops<Scalar>::kernel("scalar");

}  // namespace li
