// The inner loops, declared once and compiled for each instruction set.
//
// Query rows fill the SIMD lanes, a tile of 32 at a time, so nothing is summed across lanes. A "score row" is 32
// floats: one centroid or token against every row of a tile. Kernels trust their arguments; callers check them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace li {

inline constexpr std::size_t tile_rows = 32;
inline constexpr std::size_t block_axes = 16;  // axes that share a bit width and a level table
inline constexpr std::size_t max_planes = 4;   // bits an axis
inline constexpr std::size_t unpack_axes = 64;  // level buffers and tables are padded to a multiple of this
inline constexpr std::size_t run_axes = 64;     // axes whose products are summed in 16 bits, where a set has to
inline constexpr std::size_t max_axes = 4096;

constexpr std::size_t round_up(std::size_t value, std::size_t step) { return (value + step - 1) / step * step; }

struct alignas(64) ScoreRow {
    std::array<float, tile_rows> lanes;
};

// Four consecutive axes of every row of a tile.
struct alignas(64) Quad {
    std::array<std::int8_t, 4 * tile_rows> bytes;
};

// Where each row's two 16-bit sums over a run start: minus what the values' zeros add. The first sum takes the first two
// axes of every quad. A sum may wrap on the way, since it ends within range.
struct alignas(64) RunStart {
    std::array<std::int16_t, 2 * tile_rows> sums;
};

// Rows in int8. A row's product with unsigned values is `scale * (start + integer product)`.
struct Tile {
    std::vector<Quad> quads;
    std::vector<RunStart> run_starts;
    alignas(64) std::array<std::int32_t, tile_rows> start;  // the sum of the runs' starts, had they not wrapped
    ScoreRow scale;
};

// Vectors of 7-bit values, each with a scale. Seven bits, because AVX2 saturates on a pair of 8-bit products.
struct ByteVectors {
    std::span<const std::uint8_t> values;
    std::span<const float> scales;
    std::size_t dim;
};

// A token's codes are bit planes. Plane p holds bit p of the first `plane_bytes[p] * 8` axes.
struct CodeLayout {
    std::array<std::size_t, max_planes> plane_bytes;
    std::size_t code_bytes, axes;
    std::span<const std::uint8_t> levels;  // 16 a block, by code; blind to the planes that the block lacks
};

// A checked blob. At least 8 readable bytes follow `codes`, so planes may be read a word at a time.
struct Tokens {
    std::span<const std::uint8_t> codes, centroid_ids, along, across;
    float along_base, along_step, across_step;

    [[gnu::always_inline]] std::size_t size() const { return along.size(); }
    [[gnu::always_inline]] std::size_t centroid(std::size_t token) const {
        return centroid_ids[2 * token] | std::size_t{centroid_ids[2 * token + 1]} << 8;
    }
    [[gnu::always_inline]] float centroid_weight(std::size_t token) const {
        return along_base + along_step * along[token];
    }
    [[gnu::always_inline]] float residual_weight(std::size_t token) const { return across_step * across[token]; }
};

struct Kernel {
    std::string_view name;

    // out[i] = tile . vectors[ids[i]]
    void (*score_vectors)(const Tile& tile, const ByteVectors& vectors, std::span<const std::uint32_t> ids,
                          std::span<ScoreRow> out);

    // With t = chosen[i], out[i] = centroid_weight(t) * centroid_scores[t] + residual_weight(t) * (tile . levels(t))
    void (*score_tokens)(const Tile& tile, const CodeLayout& layout, const Tokens& tokens,
                         std::span<const ScoreRow* const> centroid_scores, std::span<const std::uint32_t> chosen,
                         std::span<ScoreRow> out);

    // Lists the tokens whose centroid's part, plus `lift` times their residual's weight, reaches the best such part in
    // any of the first `lanes` lanes. Returns their number. `out` has room for every token.
    std::size_t (*contenders)(const Tokens& tokens, std::span<const ScoreRow* const> centroid_scores,
                              const ScoreRow& lift, std::size_t lanes, std::span<std::uint32_t> out);

    // out[i] = sum over axes of rows[i][axis] * columns[axis], in float32
    void (*score_floats)(std::span<const ScoreRow> columns, std::span<const float> rows, std::span<ScoreRow> out);

    // out[b] = the lane-wise maximum of scores[b], scores[b + out.size()], ...
    void (*maxima)(std::span<const ScoreRow> scores, std::span<ScoreRow> out);

    // Bit r of out[i] says whether scores[i] reaches the threshold in lane r.
    void (*at_least)(std::span<const ScoreRow> scores, const ScoreRow& threshold, std::span<std::uint32_t> out);

    // Writes the levels of the chosen tokens, each padded to a multiple of `unpack_axes`.
    void (*unpack)(const CodeLayout& layout, const std::uint8_t* codes, std::span<const std::uint32_t> chosen,
                   std::uint8_t* levels);

    // The sum of weights[i] * (values[i] - zeros[i]), over a multiple of 16 axes.
    float (*dot)(std::span<const float> weights, const std::uint8_t* values, const std::uint8_t* zeros);
};

// The kernels that this CPU can run, fastest first.
std::span<const Kernel* const> available_kernels();
const Kernel& active_kernel();
void use_kernel(std::string_view name);

}  // namespace li
