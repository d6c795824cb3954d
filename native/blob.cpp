#include "blob.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace li {
namespace {

constexpr std::size_t header_bytes = 8;
constexpr float largest_scale = 1e12f;  // keeps every score finite

template <class T>
T read(Bytes bytes, std::size_t index) {
    T value;
    std::memcpy(&value, bytes.subspan(index * sizeof value, sizeof value).data(), sizeof value);
    return value;
}

float read_scale(Bytes bytes, std::size_t index) {
    const float scale = read<float>(bytes, index);
    require(std::abs(scale) <= largest_scale, "a scale is out of range");
    return scale;
}

// The number of rows, once the blob's length agrees with it.
std::size_t checked_rows(Bytes blob, std::size_t row_bytes, std::size_t trailer_bytes) {
    const std::uint64_t rows = read<std::uint32_t>(blob, 1);
    require(rows > 0 && blob.size() == header_bytes + rows * row_bytes + trailer_bytes,
            "its length does not match its number of rows");
    return rows;
}

}  // namespace

std::uint32_t generation_of(Bytes blob) {
    require(blob.size() >= header_bytes, "it is shorter than its header");
    return read<std::uint32_t>(blob, 0);
}

StagedRows::StagedRows(Bytes blob, std::size_t dim) {
    require(generation_of(blob) == 0, "it names another codebook");
    const std::size_t rows = checked_rows(blob, sizeof(float) + dim, 0);
    scales_ = blob.subspan(header_bytes, rows * sizeof(float));
    values_ = blob.last(rows * dim);
}

void StagedRows::decode(std::size_t first, Matrix<float> out) const {
    for (std::size_t row = 0; row < out.rows(); ++row) {
        const float scale = read_scale(scales_, first + row);
        std::ranges::transform(values_.subspan((first + row) * out.columns, out.columns), out[row].begin(),
                               [scale](std::uint8_t value) { return scale * static_cast<std::int8_t>(value); });
    }
}

Tokens parse_tokens(Bytes blob, std::uint32_t generation, std::size_t code_bytes, std::size_t centroids) {
    require(generation_of(blob) == generation, "it names another codebook");
    const std::size_t rows = checked_rows(blob, code_bytes + 4, 3 * sizeof(float));
    const Bytes columns = blob.subspan(header_bytes + rows * code_bytes), scales = blob.last(3 * sizeof(float));
    const Tokens tokens{
        .codes = blob.subspan(header_bytes, rows * code_bytes),
        .centroid_ids = columns.first(2 * rows),
        .along = columns.subspan(2 * rows, rows),
        .across = columns.subspan(3 * rows, rows),
        .along_base = read_scale(scales, 0),
        .along_step = read_scale(scales, 1),
        .across_step = read_scale(scales, 2),
    };
    std::uint16_t largest = 0;
    for (std::size_t token = 0; token < rows; ++token) {
        largest = std::max(largest, read<std::uint16_t>(tokens.centroid_ids, token));
    }
    require(largest < centroids, "it names a centroid that its codebook lacks");
    return tokens;
}

}  // namespace li
