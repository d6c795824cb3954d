#include "tiles.hpp"

#include <cmath>
#include <cstring>
#include <functional>
#include <limits>

namespace li {
namespace {

// The smallest step at which each 16-bit sum fits. Such a sum takes two axes of every quad in a run.
ScoreRow narrow_steps(std::span<const ScoreRow> columns, std::span<const std::uint8_t> zeros) {
    ScoreRow step{};
    for (std::size_t first = 0; first < columns.size(); first += narrow_axes) {
        for (std::size_t half = 0; half < 2; ++half) {
            ScoreRow positive{}, negative{};
            float room = std::numeric_limits<std::int16_t>::max();
            for (std::size_t axis = first; axis < std::min(first + narrow_axes, columns.size()); ++axis) {
                if (axis / 2 % 2 != half) continue;
                const float top = 2.0f * zeros[axis];
                room -= top;  // covers rounding
                for (std::size_t lane = 0; lane < tile_rows; ++lane) {
                    positive.lanes[lane] += top * std::max(columns[axis].lanes[lane], 0.0f);
                    negative.lanes[lane] -= top * std::min(columns[axis].lanes[lane], 0.0f);
                }
            }
            for (std::size_t lane = 0; lane < tile_rows; ++lane) {
                step.lanes[lane] = std::max({step.lanes[lane], positive.lanes[lane] / room, negative.lanes[lane] / room});
            }
        }
    }
    return step;
}

}  // namespace

std::vector<ScoreRow> columns_of(Matrix<const float> rows, std::size_t first, std::size_t axes) {
    std::vector<ScoreRow> columns(axes);
    for (std::size_t lane = 0; lane < std::min(tile_rows, rows.rows() - first); ++lane) {
        const auto row = rows[first + lane];
        for (std::size_t axis = 0; axis < row.size(); ++axis) columns[axis].lanes[lane] = row[axis];
    }
    return columns;
}

QuantizedTile quantize(std::span<const ScoreRow> columns, std::span<const std::uint8_t> zeros, bool narrow) {
    ScoreRow step = narrow ? narrow_steps(columns, zeros) : ScoreRow{}, inverse, bias{}, error{};
    for (const ScoreRow& column : columns) {
        for (std::size_t lane = 0; lane < tile_rows; ++lane) {
            step.lanes[lane] = std::max(step.lanes[lane], std::abs(column.lanes[lane]) * (1.0f / 127));
        }
    }
    for (std::size_t lane = 0; lane < tile_rows; ++lane) {
        step.lanes[lane] = std::max(step.lanes[lane], 1e-30f);
        inverse.lanes[lane] = 1 / step.lanes[lane];
    }
    // Adding this rounds a small float to a whole number and leaves it in the low bits, with no conversion to trap.
    constexpr float rounder = 1.5f * (1 << 23);
    static_assert(std::endian::native == std::endian::little);
    std::vector<Quad> quads(columns.size() / 4);
    for (std::size_t quad = 0; quad < quads.size(); ++quad) {
        std::array<std::uint32_t, tile_rows> words{};
        for (std::size_t byte = 0; byte < 4; ++byte) {
            const ScoreRow column = columns[4 * quad + byte];
            const float zero = zeros[4 * quad + byte];
            for (std::size_t lane = 0; lane < tile_rows; ++lane) {
                const float shifted = column.lanes[lane] * inverse.lanes[lane] + rounder;
                const float rounded = (shifted - rounder) * step.lanes[lane];
                words[lane] |= (std::bit_cast<std::uint32_t>(shifted) & 0xff) << 8 * byte;
                bias.lanes[lane] -= rounded * zero;
                error.lanes[lane] += (column.lanes[lane] - rounded) * (column.lanes[lane] - rounded);
            }
        }
        quads[quad] = std::bit_cast<Quad>(words);
    }
    for (float& squared : error.lanes) squared = std::sqrt(squared);
    return {{std::move(quads), step, bias}, error};
}

void copy_lane(const Tile& source, std::size_t source_lane, Tile& target, std::size_t target_lane) {
    const std::span from(source.quads);
    const std::span to(target.quads);
    for (std::size_t quad = 0; quad < from.size(); ++quad) {
        std::memcpy(&to[quad].bytes[4 * target_lane], &from[quad].bytes[4 * source_lane], 4);
    }
    target.scale.lanes[target_lane] = source.scale.lanes[source_lane];
    target.bias.lanes[target_lane] = source.bias.lanes[source_lane];
}

ScoreRow with_unused_lanes_closed(const ScoreRow& open, std::size_t lanes) {
    ScoreRow threshold = open;
    std::ranges::fill(std::span(threshold.lanes).subspan(lanes), std::numeric_limits<float>::infinity());
    return threshold;
}

ScoreRow maximum_of(std::span<const ScoreRow> scores) {
    ScoreRow best;
    active_kernel().maxima(scores, {&best, 1});
    return best;
}

std::vector<std::vector<Scored>> best_by_lane(std::span<const ScoreRow> scores, std::size_t lanes, std::size_t count) {
    // A threshold that `count` buckets' maxima reach lets few other scores through. Bisection finds one for all lanes
    // at once.
    count = std::min(count, scores.size());
    std::vector<ScoreRow> buckets(std::min(4 * count, scores.size()));
    active_kernel().maxima(scores, buckets);
    ScoreRow high = maximum_of(buckets), low = high;
    for (const ScoreRow& bucket : buckets) {
        for (std::size_t lane = 0; lane < tile_rows; ++lane) low.lanes[lane] = std::min(low.lanes[lane], bucket.lanes[lane]);
    }
    for (int round = 0; round < 8; ++round) {
        ScoreRow middle;
        std::array<std::uint32_t, tile_rows> reached{};
        for (std::size_t lane = 0; lane < tile_rows; ++lane) middle.lanes[lane] = (low.lanes[lane] + high.lanes[lane]) / 2;
        for (const ScoreRow& bucket : buckets) {
            for (std::size_t lane = 0; lane < tile_rows; ++lane) reached[lane] += bucket.lanes[lane] >= middle.lanes[lane];
        }
        for (std::size_t lane = 0; lane < tile_rows; ++lane) {
            (reached[lane] >= count ? low : high).lanes[lane] = middle.lanes[lane];
        }
    }

    std::vector<std::vector<Scored>> best(lanes);
    for (auto& list : best) list.reserve(2 * count);
    for_each_at_least(scores, with_unused_lanes_closed(low, lanes), [&](std::size_t index, std::size_t lane) {
        if (lane < lanes) best[lane].push_back({scores[index].lanes[lane], static_cast<std::uint32_t>(index)});
    });
    for (auto& list : best) {
        if (list.empty()) continue;  // only if the scores are not numbers
        const auto last = list.begin() + static_cast<std::ptrdiff_t>(std::min(count, list.size()) - 1);
        std::ranges::nth_element(list, last, std::greater{}, &Scored::score);
        list.erase(last + 1, list.end());
    }
    return best;
}

}  // namespace li
