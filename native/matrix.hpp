#pragma once

#include <cstddef>
#include <span>
#include <stdexcept>

namespace li {

// A row-major view.
template <class T>
struct Matrix {
    std::span<T> values;
    std::size_t columns;

    std::size_t rows() const { return values.size() / columns; }
    std::span<T> operator[](std::size_t row) const { return values.subspan(row * columns, columns); }
};

inline void require(bool condition, const char* problem) {
    if (!condition) throw std::invalid_argument(problem);
}

}  // namespace li
