#include "centroids.hpp"

#include <cmath>
#include <limits>
#include <numeric>

namespace li {
namespace {

constexpr int peak = 63;

// Each lane's best of `ids`, scored in pieces that stay in the first-level cache.
std::array<Scored, tile_rows> nearest(const Tile& tile, const ByteTable& table, std::span<const std::uint32_t> ids) {
    std::array<Scored, tile_rows> best;
    best.fill({std::numeric_limits<float>::lowest(), ids.front()});
    std::array<ScoreRow, 128> buffer;
    for (std::size_t first = 0; first < ids.size(); first += buffer.size()) {
        const auto scores = std::span(buffer).first(std::min(buffer.size(), ids.size() - first));
        active_kernel().score_vectors(tile, table.view(), ids.subspan(first, scores.size()), scores);
        ScoreRow threshold = maximum_of(scores);
        bool improved = false;
        for (std::size_t lane = 0; lane < tile_rows; ++lane) {
            const bool better = threshold.lanes[lane] > best[lane].score;
            improved |= better;
            if (!better) threshold.lanes[lane] = std::numeric_limits<float>::infinity();
        }
        if (!improved) continue;
        for_each_at_least(scores, threshold, [&](std::size_t index, std::size_t lane) {
            best[lane] = {threshold.lanes[lane], ids[first + index]};
        });
    }
    return best;
}

}  // namespace

ByteTable::ByteTable(Matrix<const std::int8_t> values, std::span<const float> scales)
    : dim_(values.columns), scales_(scales.begin(), scales.end()), ids_(scales.size()) {
    require(dim_ >= 1 && dim_ <= max_axes, "the vector width is out of range");
    require(!scales.empty() && values.rows() == scales.size(), "each centroid needs one scale");
    zeros_.assign(round_up(dim_, block_axes), peak);
    values_.assign(size() * zeros_.size(), peak);
    std::iota(ids_.begin(), ids_.end(), 0u);
    for (std::size_t id = 0; id < size(); ++id) {
        const auto row = values[id];
        const auto target = std::span(values_).subspan(id * zeros_.size(), zeros_.size());
        int squared = 0, largest = 0;
        for (std::size_t axis = 0; axis < row.size(); ++axis) {
            squared += row[axis] * row[axis];
            largest = std::max(largest, std::abs(row[axis]));
            target[axis] = static_cast<std::uint8_t>(row[axis] + peak);
        }
        require(largest <= peak && std::isfinite(scales[id]), "a centroid is out of range");
        longest_ = std::max(longest_, std::abs(scales[id]) * std::sqrt(static_cast<float>(squared)));
        reach_ = std::max(reach_, reach_of(target, zeros_));
    }
}

Centroids::Centroids(ByteTable table, ByteTable centres, std::span<const std::uint32_t> group_sizes)
    : table_(std::move(table)), centres_(std::move(centres)), starts_{0} {
    require(centres_.dim() == table_.dim() && centres_.size() == group_sizes.size(), "each group needs one centre");
    for (const std::uint32_t size : group_sizes) {
        require(size > 0, "a group of centroids is empty");
        starts_.push_back(starts_.back() + size);
    }
    require(starts_.back() == table_.size(), "the groups do not cover the centroids");
}

QuantizedTile Centroids::quantize(std::span<const ScoreRow> columns) const {
    return li::quantize(columns, table_.zeros(), std::max(table_.reach(), centres_.reach()));
}

std::span<const std::uint32_t> Centroids::members(std::size_t group) const {
    return table_.ids().subspan(starts_[group], starts_[group + 1] - starts_[group]);
}

std::vector<std::vector<Scored>> Centroids::best_groups(const Tile& tile, std::size_t lanes, std::size_t groups) const {
    require(groups > 0, "at least one group must be searched");
    ScoreBuffer buffer;
    const auto scores = buffer.take(centres_.size());
    active_kernel().score_vectors(tile, centres_.view(), centres_.ids(), scores);
    return best_by_lane(scores, lanes, groups);
}

std::vector<std::uint32_t> Centroids::near(const Tile& tile, std::size_t lanes, std::size_t groups) const {
    if (groups >= centres_.size()) return {table_.ids().begin(), table_.ids().end()};
    std::vector<bool> wanted(centres_.size());
    for (const auto& list : best_groups(tile, lanes, groups)) {
        for (const Scored group : list) wanted[group.index] = true;
    }
    std::vector<std::uint32_t> ids;
    for (std::size_t group = 0; group < wanted.size(); ++group) {
        if (wanted[group]) ids.insert(ids.end(), members(group).begin(), members(group).end());
    }
    return ids;
}

void Centroids::assign(Matrix<const float> rows, std::size_t groups, std::span<std::uint32_t> out) const {
    require(rows.columns == table_.dim() && out.size() == rows.rows(), "the rows do not match the centroids");
    std::ranges::fill(out, 0u);
    std::vector<Tile> tiles;
    std::vector<std::vector<std::size_t>> rows_of_group(centres_.size());
    for (std::size_t first = 0; first < out.size(); first += tile_rows) {
        const std::size_t lanes = std::min(tile_rows, out.size() - first);
        Tile tile = quantize(columns_of(rows, first, table_.zeros().size())).tile;
        if (groups >= centres_.size()) {
            const auto best = nearest(tile, table_, table_.ids());
            for (std::size_t lane = 0; lane < lanes; ++lane) out[first + lane] = best[lane].index;
            continue;
        }
        const auto lists = best_groups(tile, lanes, groups);
        for (std::size_t lane = 0; lane < lanes; ++lane) {
            for (const Scored group : lists[lane]) rows_of_group[group.index].push_back(first + lane);
        }
        tiles.push_back(std::move(tile));
    }
    if (tiles.empty()) return;

    // Rows that chose the same group are gathered into full tiles.
    std::vector best_scores(out.size(), std::numeric_limits<float>::lowest());
    Tile gathered = tiles.front();
    for (std::size_t group = 0; group < rows_of_group.size(); ++group) {
        for (std::span<const std::size_t> waiting = rows_of_group[group]; !waiting.empty();) {
            const auto batch = waiting.first(std::min(tile_rows, waiting.size()));
            waiting = waiting.subspan(batch.size());
            for (std::size_t lane = 0; lane < batch.size(); ++lane) {
                copy_lane(tiles[batch[lane] / tile_rows], batch[lane] % tile_rows, gathered, lane);
            }
            const auto best = nearest(gathered, table_, members(group));
            for (std::size_t lane = 0; lane < batch.size(); ++lane) {
                if (best[lane].score <= best_scores[batch[lane]]) continue;
                best_scores[batch[lane]] = best[lane].score;
                out[batch[lane]] = best[lane].index;
            }
        }
    }
}

}  // namespace li
