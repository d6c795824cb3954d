// Reads the two kinds of blob that docs/format.md describes. Their bytes are untrusted.
#pragma once

#include "kernel.hpp"
#include "matrix.hpp"

namespace li {

using Bytes = std::span<const std::uint8_t>;

// Near-lossless rows, which need no codebook.
class StagedRows {
  public:
    StagedRows(Bytes blob, std::size_t dim);

    std::size_t size() const { return scales_.size() / sizeof(float); }
    // Fills `out` with the rows from `first`.
    void decode(std::size_t first, Matrix<float> out) const;

  private:
    Bytes scales_, values_;
};

// Checks the generation, every length, every scale and every centroid id.
Tokens parse_tokens(Bytes blob, std::uint32_t generation, std::size_t code_bytes, std::size_t centroids);

// Zero for staged rows.
std::uint32_t generation_of(Bytes blob);

}  // namespace li
