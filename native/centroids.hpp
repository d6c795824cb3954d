// Centroids in 7 bits an axis, and the search for the nearest ones.
#pragma once

#include "tiles.hpp"

namespace li {

// Vectors of whole numbers within +-63, each with a scale, padded to whole blocks.
class ByteTable {
  public:
    ByteTable(Matrix<const std::int8_t> values, std::span<const float> scales);

    std::size_t size() const { return scales_.size(); }
    std::size_t dim() const { return dim_; }
    ByteVectors view() const { return {values_, scales_, zeros_.size()}; }
    std::span<const std::uint8_t> zeros() const { return zeros_; }
    std::span<const std::uint32_t> ids() const { return ids_; }
    float longest() const { return longest_; }
    float reach() const { return reach_; }

  private:
    std::size_t dim_;
    std::vector<std::uint8_t> zeros_, values_;
    std::vector<float> scales_;
    std::vector<std::uint32_t> ids_;
    float longest_ = 0, reach_ = 0;
};

// Centroids in runs of similar ones. Scoring each run's centre first spares most of a large table.
class Centroids {
  public:
    Centroids(ByteTable table, ByteTable centres, std::span<const std::uint32_t> group_sizes);

    const ByteTable& table() const { return table_; }

    // Rows for products with the centroids and with their groups' centres.
    QuantizedTile quantize(std::span<const ScoreRow> columns) const;

    // The centroids in the `groups` best groups of any of the tile's rows.
    std::vector<std::uint32_t> near(const Tile& tile, std::size_t lanes, std::size_t groups) const;

    // Each row's best centroid among its `groups` best groups.
    void assign(Matrix<const float> rows, std::size_t groups, std::span<std::uint32_t> out) const;

  private:
    std::vector<std::vector<Scored>> best_groups(const Tile& tile, std::size_t lanes, std::size_t groups) const;
    std::span<const std::uint32_t> members(std::size_t group) const;

    ByteTable table_, centres_;
    std::vector<std::size_t> starts_;
};

}  // namespace li
