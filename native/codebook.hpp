// One generation's means of decoding: token = mean + centroid_weight * centroid + residual_weight * (levels . axes).
#pragma once

#include "blob.hpp"
#include "centroids.hpp"

namespace li {

class Codebook {
  public:
    // `widths` gives each block's bits, never rising. Row w - 1 of `levels` holds the signed levels of width w.
    Codebook(std::uint32_t generation, Centroids centroids, std::span<const float> mean, Matrix<const float> axes,
             std::span<const std::uint8_t> widths, Matrix<const std::int8_t> levels);

    Tokens parse(Bytes blob) const;
    void reconstruct(const Tokens& tokens, Matrix<float> out) const;

    const Centroids& centroids() const { return centroids_; }
    std::span<const float> mean() const { return mean_; }
    std::span<const float> axes() const { return axes_; }
    std::span<const std::uint8_t> level_zeros() const { return level_zeros_; }
    std::span<const float> usual_levels() const { return usual_levels_; }  // each axis's mean magnitude
    float longest_levels() const { return longest_levels_; }
    float level_reach() const { return level_reach_; }
    CodeLayout layout() const;

  private:
    std::uint32_t generation_;
    Centroids centroids_;
    std::vector<float> mean_, axes_, usual_levels_;
    std::array<std::size_t, max_planes> plane_bytes_{};
    std::vector<std::uint8_t> levels_, level_zeros_;
    float longest_levels_ = 0, level_reach_ = 0;
};

}  // namespace li
