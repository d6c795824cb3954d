// Turns float rows into the tiles that kernels multiply with.
#pragma once

#include <algorithm>
#include <bit>
#include <memory>

#include "kernel.hpp"
#include "matrix.hpp"

namespace li {

// Up to 32 rows from `first`, transposed: one score row an axis, zero past the matrix's edges.
std::vector<ScoreRow> columns_of(Matrix<const float> rows, std::size_t first, std::size_t axes);

struct QuantizedTile {
    Tile tile;
    ScoreRow error;  // each row's distance from its int8 version
};

// The length of the longest part of `values - zeros` that one 16-bit sum takes.
float reach_of(std::span<const std::uint8_t> values, std::span<const std::uint8_t> zeros);

// Quantises columns for products with unsigned values whose zero is `zeros[axis]`, and whose reach is at most `reach`.
QuantizedTile quantize(std::span<const ScoreRow> columns, std::span<const std::uint8_t> zeros, float reach);

void copy_lane(const Tile& source, std::size_t source_lane, Tile& target, std::size_t target_lane);

struct Scored {
    float score;
    std::uint32_t index;
};

// For each of the first `lanes` lanes, its `count` best scores, with the worst of them last.
std::vector<std::vector<Scored>> best_by_lane(std::span<const ScoreRow> scores, std::size_t lanes, std::size_t count);

// A threshold that no score reaches in the lanes from `lanes` on.
ScoreRow with_unused_lanes_closed(const ScoreRow& open, std::size_t lanes);

ScoreRow maximum_of(std::span<const ScoreRow> scores);

// Calls visit(index, lane) for each score that reaches its lane's threshold.
template <class Visit>
void for_each_at_least(std::span<const ScoreRow> scores, const ScoreRow& threshold, Visit visit) {
    std::array<std::uint32_t, 256> masks, hits;
    for (std::size_t first = 0; first < scores.size(); first += masks.size()) {
        const auto part = scores.subspan(first, std::min(masks.size(), scores.size() - first));
        active_kernel().at_least(part, threshold, masks);
        std::size_t count = 0;
        for (std::uint32_t i = 0; i < part.size(); ++i) {  // without a branch, which would be mispredicted
            hits[count] = i;
            count += masks[i] != 0;
        }
        for (const std::uint32_t i : std::span(hits).first(count)) {
            for (std::uint32_t mask = masks[i]; mask; mask &= mask - 1) {
                visit(first + i, static_cast<std::size_t>(std::countr_zero(mask)));
            }
        }
    }
}

// Score rows that are written before they are read, and so are not zeroed first.
class ScoreBuffer {
  public:
    std::span<ScoreRow> take(std::size_t count) {
        if (count > capacity_) rows_ = std::make_unique_for_overwrite<ScoreRow[]>(capacity_ = count);
        return {rows_.get(), count};
    }

  private:
    std::unique_ptr<ScoreRow[]> rows_;
    std::size_t capacity_ = 0;
};

}  // namespace li
