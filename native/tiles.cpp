#include "tiles.hpp"

#include <cmath>
#include <cstring>
#include <functional>
#include <limits>

namespace li {
namespace {

// Which of a row's 16-bit sums an axis goes to.
std::size_t sum_of_axis(std::size_t axis) { return axis / run_axes * 2 + axis / 2 % 2; }

// The finest steps at which the rows fit int8 and, by Cauchy-Schwarz, every sum ends within 16 bits.
ScoreRow steps_of(std::span<const ScoreRow> columns, float reach) {
    ScoreRow step;
    step.lanes.fill(1e-30f);
    for (const ScoreRow& column : columns) {
        for (std::size_t lane = 0; lane < tile_rows; ++lane) {
            step.lanes[lane] = std::max(step.lanes[lane], std::abs(column.lanes[lane]) * (1.0f / 127));
        }
    }
    std::vector<ScoreRow> squares(sum_of_axis(columns.size() - 1) + 1);  // in steps, so that none underflows
    for (std::size_t axis = 0; axis < columns.size(); ++axis) {
        ScoreRow& sum = squares[sum_of_axis(axis)];
        for (std::size_t lane = 0; lane < tile_rows; ++lane) {
            const float steps = columns[axis].lanes[lane] / step.lanes[lane];
            sum.lanes[lane] += steps * steps;
        }
    }
    const float rounding = 0.51f * std::sqrt(run_axes / 2.0f);
    const float longest = std::numeric_limits<std::int16_t>::max() / std::max(reach, 1.0f) - rounding;
    const ScoreRow most = maximum_of(squares);
    for (std::size_t lane = 0; lane < tile_rows; ++lane) {
        step.lanes[lane] *= std::max(std::sqrt(most.lanes[lane]) / longest, 1.0f);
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

float reach_of(std::span<const std::uint8_t> values, std::span<const std::uint8_t> zeros) {
    int most = 0;
    for (std::size_t first = 0; first < values.size(); first += run_axes) {
        std::array<int, 4> squares{};
        for (std::size_t quad = first; quad < std::min(first + run_axes, values.size()); quad += 4) {
            for (std::size_t i = 0; i < 4; ++i) {
                const int value = values[quad + i] - zeros[quad + i];
                squares[i] += value * value;
            }
        }
        most = std::max({most, squares[0] + squares[1], squares[2] + squares[3]});
    }
    return std::sqrt(static_cast<float>(most));
}

QuantizedTile quantize(std::span<const ScoreRow> columns, std::span<const std::uint8_t> zeros, float reach) {
    const ScoreRow step = steps_of(columns, reach);
    ScoreRow inverse, error{};
    for (std::size_t lane = 0; lane < tile_rows; ++lane) inverse.lanes[lane] = 1 / step.lanes[lane];
    // Adding this rounds a small float to a whole number and leaves it in the low bits, with no conversion to trap.
    constexpr float rounder = 1.5f * (1 << 23);
    static_assert(std::endian::native == std::endian::little);
    std::vector<Quad> quads(columns.size() / 4);
    std::vector<std::array<std::int32_t, tile_rows>> starts(sum_of_axis(columns.size() - 1) + 1);
    for (std::size_t quad = 0; quad < quads.size(); ++quad) {
        std::array<std::uint32_t, tile_rows> words{};
        for (std::size_t byte = 0; byte < 4; ++byte) {
            const ScoreRow column = columns[4 * quad + byte];
            const std::int16_t zero = zeros[4 * quad + byte];
            auto& start = starts[sum_of_axis(4 * quad + byte)];
            for (std::size_t lane = 0; lane < tile_rows; ++lane) {
                const float shifted = column.lanes[lane] * inverse.lanes[lane] + rounder;
                const float lost = column.lanes[lane] - (shifted - rounder) * step.lanes[lane];
                words[lane] |= (std::bit_cast<std::uint32_t>(shifted) & 0xff) << 8 * byte;
                start[lane] -= static_cast<std::int8_t>(std::bit_cast<std::uint32_t>(shifted)) * zero;
                error.lanes[lane] += lost * lost;
            }
        }
        quads[quad] = std::bit_cast<Quad>(words);
    }
    for (float& squared : error.lanes) squared = std::sqrt(squared);

    Tile tile{std::move(quads), std::vector<RunStart>(starts.size() / 2), {}, step};
    for (std::size_t sum = 0; sum < starts.size(); ++sum) {
        for (std::size_t lane = 0; lane < tile_rows; ++lane) {
            tile.run_starts[sum / 2].sums[2 * lane + sum % 2] = static_cast<std::int16_t>(starts[sum][lane]);
            tile.start[lane] += starts[sum][lane];
        }
    }
    return {std::move(tile), error};
}

void copy_lane(const Tile& source, std::size_t source_lane, Tile& target, std::size_t target_lane) {
    const std::span from(source.quads);
    const std::span to(target.quads);
    for (std::size_t quad = 0; quad < from.size(); ++quad) {
        std::memcpy(&to[quad].bytes[4 * target_lane], &from[quad].bytes[4 * source_lane], 4);
    }
    target.scale.lanes[target_lane] = source.scale.lanes[source_lane];
    target.start[target_lane] = source.start[source_lane];
    for (std::size_t run = 0; run < source.run_starts.size(); ++run) {
        std::memcpy(&target.run_starts[run].sums[2 * target_lane], &source.run_starts[run].sums[2 * source_lane], 4);
    }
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
