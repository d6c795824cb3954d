// The kernel's loops, over an instruction set's vector operations. Only kernel_<set>.cpp includes this, and each set
// is a type of its own file, so code built with one set's compiler flags is never linked in place of another's.
#pragma once

#include <limits>

#include "kernel.hpp"

#if defined(__GNUC__)
#define LI_UNROLL _Pragma("GCC unroll 32")
#define LI_PREFETCH(address) __builtin_prefetch(address)
#else
#define LI_UNROLL
#define LI_PREFETCH(address)
#endif

namespace li {

template <class Set>
struct Loops {
    using Ints = Set::Ints;
    using Floats = Set::Floats;
    static constexpr std::size_t lanes = Set::lanes;
    static constexpr std::size_t vectors = tile_rows / lanes;
    static constexpr std::size_t batch = Set::batch;  // operands that share each load of the query

    static constexpr std::size_t least(std::size_t a, std::size_t b) { return a < b ? a : b; }
    static Floats load(const ScoreRow& row, std::size_t vector) { return Set::load(&row.lanes[vector * lanes]); }
    static void store(ScoreRow& row, std::size_t vector, Floats value) { Set::store(&row.lanes[vector * lanes], value); }

    // Multiplies the tile with a batch of byte vectors, and hands `emit` each product as floats. A set that sums in
    // 16 bits widens after every `run` quads.
    template <std::size_t run>
    [[gnu::always_inline]] static void multiply(const Tile& tile, const std::uint8_t* const (&operands)[batch],
                                                std::size_t count, auto emit) {
        const Quad* quads = tile.quads.data();
        const std::size_t quad_count = tile.quads.size();
        const std::size_t step = Set::narrow_sums ? run : quad_count;
        Ints sums[batch][vectors]{};
        for (std::size_t first = 0; first < quad_count; first += step) {
            Ints partial[batch][vectors]{};
            const std::size_t last = least(first + step, quad_count);
            std::size_t quad = first;
            do {
                LI_UNROLL for (std::size_t b = 0; b < batch; ++b) {
                    const auto values = Set::broadcast_quad(operands[b] + 4 * quad);
                    LI_UNROLL for (std::size_t v = 0; v < vectors; ++v) {
                        partial[b][v] = Set::add_products(partial[b][v], values, &quads[quad].bytes[4 * lanes * v]);
                    }
                }
            } while (step > 1 && ++quad < last);
            LI_UNROLL for (std::size_t b = 0; b < batch; ++b) {
                LI_UNROLL for (std::size_t v = 0; v < vectors; ++v) {
                    if constexpr (Set::narrow_sums) {
                        sums[b][v] = Set::add_widened(sums[b][v], partial[b][v]);
                    } else {
                        sums[b][v] = partial[b][v];
                    }
                }
            }
            if constexpr (!Set::narrow_sums) break;
        }
        LI_UNROLL for (std::size_t b = 0; b < batch; ++b) {
            if (b >= count) break;
            Floats products[vectors];
            LI_UNROLL for (std::size_t v = 0; v < vectors; ++v) {
                products[v] = Set::multiply_add(Set::to_floats(sums[b][v]), load(tile.scale, v), load(tile.bias, v));
            }
            emit(b, products);
        }
    }

    static void score_vectors(const Tile& tile, const ByteVectors& source, std::span<const std::uint32_t> ids,
                              std::span<ScoreRow> out) {
        for (std::size_t first = 0; first < ids.size(); first += batch) {
            const std::size_t count = least(batch, ids.size() - first);
            const std::uint8_t* operands[batch];
            for (std::size_t b = 0; b < batch; ++b) {
                operands[b] = &source.values[ids[first + least(b, count - 1)] * source.dim];
            }
            multiply<1>(tile, operands, count, [&](std::size_t b, const Floats(&products)[vectors]) {
                const Floats scale = Set::broadcast(source.scales[ids[first + b]]);
                LI_UNROLL for (std::size_t v = 0; v < vectors; ++v) {
                    store(out[first + b], v, Set::multiply(products[v], scale));
                }
            });
        }
    }

    static void score_tokens(const Tile& tile, const CodeLayout& shared_layout, const Tokens& shared_tokens,
                             std::span<const std::int32_t> slots, std::span<const ScoreRow> centroid_scores,
                             std::span<ScoreRow> out) {
        // Copies, which the compiler knows that byte stores cannot change.
        const CodeLayout layout = shared_layout;
        const Tokens tokens = shared_tokens;
        alignas(64) std::uint8_t levels[batch * max_axes];
        const std::size_t stride = round_up(layout.axes, unpack_axes);
        for (std::size_t first = 0; first < tokens.size(); first += batch) {
            const std::size_t count = least(batch, tokens.size() - first);
            const std::uint8_t* operands[batch];
            const ScoreRow* centroids[batch];
            for (std::size_t b = 0; b < batch; ++b) {
                const std::size_t token = first + least(b, count - 1);
                Set::unpack(layout, &tokens.codes[token * layout.code_bytes], levels + b * stride);
                operands[b] = levels + b * stride;
                // The table outgrows the cache, and the products below hide the wait.
                centroids[b] = &centroid_scores[slots[tokens.centroid(token)]];
                LI_PREFETCH(&centroids[b]->lanes.front());
                LI_PREFETCH(&centroids[b]->lanes.back());
            }
            multiply<narrow_axes / 4>(tile, operands, count, [&](std::size_t b, const Floats(&products)[vectors]) {
                const std::size_t token = first + b;
                const Floats along = Set::broadcast(tokens.centroid_weight(token));
                const Floats across = Set::broadcast(tokens.residual_weight(token));
                LI_UNROLL for (std::size_t v = 0; v < vectors; ++v) {
                    store(out[token], v,
                          Set::multiply_add(along, load(*centroids[b], v), Set::multiply(across, products[v])));
                }
            });
        }
    }

    static void score_floats(std::span<const ScoreRow> columns, std::span<const float> rows, std::span<ScoreRow> out) {
        for (std::size_t first = 0; first < out.size(); first += batch) {
            const float* operands[batch];
            for (std::size_t b = 0; b < batch; ++b) {
                operands[b] = &rows[least(first + b, out.size() - 1) * columns.size()];
            }
            Floats sums[batch][vectors]{};
            for (std::size_t axis = 0; axis < columns.size(); ++axis) {
                LI_UNROLL for (std::size_t b = 0; b < batch; ++b) {
                    const Floats value = Set::broadcast(operands[b][axis]);
                    LI_UNROLL for (std::size_t v = 0; v < vectors; ++v) {
                        sums[b][v] = Set::multiply_add(value, load(columns[axis], v), sums[b][v]);
                    }
                }
            }
            LI_UNROLL for (std::size_t b = 0; b < batch; ++b) {
                if (first + b >= out.size()) break;
                LI_UNROLL for (std::size_t v = 0; v < vectors; ++v) store(out[first + b], v, sums[b][v]);
            }
        }
    }

    static void maxima(std::span<const ScoreRow> scores, std::span<ScoreRow> out) {
        for (std::size_t bucket = 0; bucket < out.size(); ++bucket) {
            Floats best[vectors];
            for (Floats& value : best) value = Set::broadcast(std::numeric_limits<float>::lowest());
            for (std::size_t i = bucket; i < scores.size(); i += out.size()) {
                LI_UNROLL for (std::size_t v = 0; v < vectors; ++v) best[v] = Set::max(best[v], load(scores[i], v));
            }
            LI_UNROLL for (std::size_t v = 0; v < vectors; ++v) store(out[bucket], v, best[v]);
        }
    }

    static void at_least(std::span<const ScoreRow> scores, const ScoreRow& threshold, std::span<std::uint32_t> out) {
        for (std::size_t i = 0; i < scores.size(); ++i) {
            std::uint32_t mask = 0;
            LI_UNROLL for (std::size_t v = 0; v < vectors; ++v) {
                mask |= Set::at_least(load(scores[i], v), load(threshold, v)) << (v * lanes);
            }
            out[i] = mask;
        }
    }

    static float dot(std::span<const float> weights, const std::uint8_t* values, const std::uint8_t* zeros) {
        Floats sum{};
        for (std::size_t axis = 0; axis < weights.size(); axis += lanes) {
            sum = Set::multiply_add(Set::load(&weights[axis]), Set::difference(values + axis, zeros + axis), sum);
        }
        return Set::sum(sum);
    }

    static constexpr Kernel kernel(std::string_view name) {
        return {name, score_vectors, score_tokens, score_floats, maxima, at_least, Set::unpack, dot};
    }
};

}  // namespace li
