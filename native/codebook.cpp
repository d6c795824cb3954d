#include "codebook.hpp"

#include <cmath>
#include <numeric>

namespace li {

Codebook::Codebook(std::uint32_t generation, Centroids centroids, std::span<const float> mean, Matrix<const float> axes,
                   std::span<const std::uint8_t> widths, Matrix<const std::int8_t> levels)
    : generation_(generation),
      centroids_(std::move(centroids)),
      mean_(mean.begin(), mean.end()),
      axes_(axes.values.begin(), axes.values.end()) {
    const std::size_t dim = centroids_.table().dim(), coded_axes = widths.size() * block_axes;
    require(generation > 0, "generation 0 has no codebook");
    require(mean.size() == dim && axes.columns == dim, "the mean or the axes have the wrong width");
    require(coded_axes > 0 && coded_axes <= max_axes && axes.rows() == coded_axes, "each coded axis needs a direction");
    require(levels.columns == block_axes && levels.rows() == max_planes, "the level table has the wrong shape");
    require(std::ranges::is_sorted(widths, std::greater{}) && widths.front() <= max_planes && widths.back() >= 1,
            "bit widths must fall from at most 4 to at least 1");
    for (const std::uint8_t width : widths) {
        const auto table = levels[width - 1u].first(std::size_t{1} << width);
        const int peak = std::max(-int{std::ranges::min(table)}, int{std::ranges::max(table)});
        require(peak <= 63, "a level is out of range");
        float usual = 0;
        for (const int level : table) usual += static_cast<float>(std::abs(level)) / static_cast<float>(table.size());
        usual_levels_.insert(usual_levels_.end(), block_axes, usual);
        for (std::size_t code = 0; code < block_axes; ++code) {
            levels_.push_back(static_cast<std::uint8_t>(table[code % table.size()] + peak));
        }
        level_zeros_.insert(level_zeros_.end(), block_axes, static_cast<std::uint8_t>(peak));
        for (std::size_t plane = 0; plane < width; ++plane) plane_bytes_[plane] += block_axes / 8;
        longest_levels_ = std::hypot(longest_levels_, static_cast<float>(peak * std::sqrt(block_axes)));
    }
    level_reach_ = reach_of(std::vector<std::uint8_t>(coded_axes), level_zeros_);  // a zero is also the peak
    levels_.resize(round_up(coded_axes, unpack_axes));
}

CodeLayout Codebook::layout() const {
    return {plane_bytes_, std::reduce(plane_bytes_.begin(), plane_bytes_.end()), level_zeros_.size(), levels_};
}

Tokens Codebook::parse(Bytes blob) const {
    return parse_tokens(blob, generation_, layout().code_bytes, centroids_.table().size());
}

void Codebook::reconstruct(const Tokens& tokens, Matrix<float> out) const {
    const std::size_t dim = mean_.size();
    const CodeLayout codes = layout();
    const ByteVectors centroids = centroids_.table().view();
    const Matrix<const float> directions{axes_, dim};
    std::vector<std::uint8_t> levels(levels_.size());
    std::vector<ScoreRow> weights(codes.axes), residuals(dim);
    std::vector<float> transposed(axes_.size());
    for (std::size_t axis = 0; axis < codes.axes; ++axis) {
        for (std::size_t i = 0; i < dim; ++i) transposed[i * codes.axes + axis] = directions[axis][i];
    }
    for (std::size_t first = 0; first < tokens.size(); first += tile_rows) {
        const std::size_t lanes = std::min(tile_rows, tokens.size() - first);
        for (std::size_t lane = 0; lane < lanes; ++lane) {
            const auto token = static_cast<std::uint32_t>(first + lane);
            active_kernel().unpack(codes, tokens.codes.data(), {&token, 1}, levels.data());
            for (std::size_t axis = 0; axis < codes.axes; ++axis) {
                weights[axis].lanes[lane] = static_cast<float>(levels[axis] - level_zeros_[axis]);
            }
        }
        active_kernel().score_floats(weights, transposed, residuals);
        for (std::size_t lane = 0; lane < lanes; ++lane) {
            const std::size_t token = first + lane, id = tokens.centroid(token);
            const float along = tokens.centroid_weight(token) * centroids.scales[id];
            const float across = tokens.residual_weight(token);
            const auto centroid = centroids.values.subspan(id * centroids.dim), zeros = centroids_.table().zeros();
            const auto row = out[token];
            for (std::size_t i = 0; i < dim; ++i) {
                row[i] = mean_[i] + along * static_cast<float>(centroid[i] - zeros[i]) + across * residuals[i].lanes[lane];
            }
        }
    }
}

}  // namespace li
