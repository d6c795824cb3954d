// The kernel's loops, over an instruction set's vector operations. Only kernel_<set>.cpp includes this, and each set
// is a type of its own file, so code built with one set's compiler flags is never linked in place of another's.
#pragma once

#include <cstring>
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
    static constexpr std::size_t piece = 8;           // tokens unpacked together

    static constexpr std::size_t least(std::size_t a, std::size_t b) { return a < b ? a : b; }
    static Floats load(const ScoreRow& row, std::size_t vector) { return Set::load(&row.lanes[vector * lanes]); }
    static void store(ScoreRow& row, std::size_t vector, Floats value) { Set::store(&row.lanes[vector * lanes], value); }

    using Operands = const std::uint8_t* [batch];
    using Sums = Ints[batch][vectors];

    [[gnu::always_inline]] static void add_products(const Tile& tile, const Operands& operands, std::size_t first,
                                                    std::size_t last, Sums& sums) {
        const Quad* quads = tile.quads.data();
        do {
            LI_UNROLL for (std::size_t step = 0; step < block_axes / 4; ++step, ++first) {
                LI_UNROLL for (std::size_t b = 0; b < batch; ++b) {
                    const auto values = Set::broadcast_quad(operands[b] + 4 * first);
                    LI_UNROLL for (std::size_t v = 0; v < vectors; ++v) {
                        sums[b][v] = Set::add_products(sums[b][v], values, &quads[first].bytes[4 * lanes * v]);
                    }
                }
            }
        } while (first < last);
    }

    [[gnu::always_inline]] static void start_at(const void* starts, Sums& sums) {
        LI_UNROLL for (std::size_t b = 0; b < batch; ++b) {
            LI_UNROLL for (std::size_t v = 0; v < vectors; ++v) {
                std::memcpy(&sums[b][v], static_cast<const char*>(starts) + v * sizeof(Ints), sizeof(Ints));
            }
        }
    }

    // Multiplies the tile with a batch of byte vectors, and hands `emit` each product as floats.
    [[gnu::always_inline]] static void multiply(const Tile& tile, const Operands& operands, std::size_t count,
                                                auto emit) {
        Sums sums{};
        if constexpr (Set::narrow_sums) {
            constexpr std::size_t run_quads = run_axes / 4;
            for (std::size_t first = 0; first < tile.quads.size(); first += run_quads) {
                Sums narrow;
                start_at(&tile.run_starts[first / run_quads], narrow);
                add_products(tile, operands, first, least(first + run_quads, tile.quads.size()), narrow);
                LI_UNROLL for (std::size_t b = 0; b < batch; ++b) {
                    LI_UNROLL for (std::size_t v = 0; v < vectors; ++v) {
                        sums[b][v] = Set::add_widened(sums[b][v], narrow[b][v]);
                    }
                }
            }
        } else {
            start_at(&tile.start, sums);
            add_products(tile, operands, 0, tile.quads.size(), sums);
        }
        LI_UNROLL for (std::size_t b = 0; b < batch; ++b) {
            if (b >= count) break;
            Floats products[vectors];
            LI_UNROLL for (std::size_t v = 0; v < vectors; ++v) {
                products[v] = Set::multiply(Set::to_floats(sums[b][v]), load(tile.scale, v));
            }
            emit(b, products);
        }
    }

    static void score_vectors(const Tile& tile, const ByteVectors& source, std::span<const std::uint32_t> ids,
                              std::span<ScoreRow> out) {
        for (std::size_t first = 0; first < ids.size(); first += batch) {
            const std::size_t count = least(batch, ids.size() - first);
            Operands operands;
            for (std::size_t b = 0; b < batch; ++b) {
                operands[b] = &source.values[ids[first + least(b, count - 1)] * source.dim];
            }
            multiply(tile, operands, count, [&](std::size_t b, const Floats(&products)[vectors]) {
                const Floats scale = Set::broadcast(source.scales[ids[first + b]]);
                LI_UNROLL for (std::size_t v = 0; v < vectors; ++v) {
                    store(out[first + b], v, Set::multiply(products[v], scale));
                }
            });
        }
    }

    static void score_tokens(const Tile& tile, const CodeLayout& layout, const Tokens& shared_tokens,
                             std::span<const ScoreRow* const> centroid_scores, std::span<const std::uint32_t> chosen,
                             std::span<ScoreRow> out) {
        const Tokens tokens = shared_tokens;  // a copy, which the compiler knows that stores cannot change
        alignas(64) std::uint8_t levels[piece * max_axes];
        const std::size_t stride = round_up(layout.axes, unpack_axes);
        for (std::size_t start = 0; start < chosen.size(); start += piece) {
            const std::size_t end = least(start + piece, chosen.size());
            unpack(layout, tokens.codes.data(), chosen.subspan(start, end - start), levels);
            for (std::size_t first = start; first < end; first += batch) {
                const std::size_t count = least(batch, end - first);
                Operands operands;
                LI_UNROLL for (std::size_t b = 0; b < batch; ++b) {
                    operands[b] = levels + (first - start + least(b, count - 1)) * stride;
                    // The table outgrows the cache, so its rows are asked for a piece ahead.
                    const ScoreRow& coming = *centroid_scores[chosen[least(first + b + piece, chosen.size() - 1)]];
                    LI_PREFETCH(&coming.lanes.front());
                    LI_PREFETCH(&coming.lanes.back());
                }
                multiply(tile, operands, count, [&](std::size_t b, const Floats(&products)[vectors]) {
                    const std::size_t token = chosen[first + b];
                    const ScoreRow& centroid = *centroid_scores[token];
                    const Floats along = Set::broadcast(tokens.centroid_weight(token));
                    const Floats across = Set::broadcast(tokens.residual_weight(token));
                    LI_UNROLL for (std::size_t v = 0; v < vectors; ++v) {
                        store(out[first + b], v,
                              Set::multiply_add(along, load(centroid, v), Set::multiply(across, products[v])));
                    }
                });
            }
        }
    }

    static std::size_t contenders(const Tokens& shared_tokens, std::span<const ScoreRow* const> centroid_scores,
                                  const ScoreRow& lift, std::size_t used_lanes, std::span<std::uint32_t> out) {
        const Tokens tokens = shared_tokens;
        Floats best[vectors];
        for (Floats& value : best) value = Set::broadcast(std::numeric_limits<float>::lowest());
        for (std::size_t token = 0; token < tokens.size(); ++token) {
            const ScoreRow& coming = *centroid_scores[least(token + 2 * piece, tokens.size() - 1)];
            LI_PREFETCH(&coming.lanes.front());
            LI_PREFETCH(&coming.lanes.back());
            const Floats along = Set::broadcast(tokens.centroid_weight(token));
            LI_UNROLL for (std::size_t v = 0; v < vectors; ++v) {
                best[v] = Set::max(best[v], Set::multiply(along, load(*centroid_scores[token], v)));
            }
        }
        const std::uint32_t used = ~std::uint32_t{0} >> (tile_rows - used_lanes);
        std::size_t count = 0;
        for (std::uint32_t token = 0; token < tokens.size(); ++token) {
            const Floats along = Set::broadcast(tokens.centroid_weight(token));
            const Floats across = Set::broadcast(tokens.residual_weight(token));
            std::uint32_t reached = 0;
            LI_UNROLL for (std::size_t v = 0; v < vectors; ++v) {
                const Floats part = Set::multiply(along, load(*centroid_scores[token], v));
                reached |= Set::at_least(Set::multiply_add(across, load(lift, v), part), best[v]) << (v * lanes);
            }
            out[count] = token;
            count += (reached & used) != 0;
        }
        return count;
    }

    template <std::size_t planes>
    [[gnu::always_inline]] static void unpack_axes_from(std::size_t axis, const CodeLayout& layout,
                                                        const std::uint8_t* codes, std::span<const std::uint32_t> chosen,
                                                        std::uint8_t* __restrict levels) {
        const std::size_t stride = round_up(layout.axes, unpack_axes);
        for (std::size_t i = 0; i < chosen.size(); ++i) {
            const std::uint8_t* bits[planes]{codes + chosen[i] * layout.code_bytes + axis / 8};
            LI_UNROLL for (std::size_t p = 1; p < planes; ++p) bits[p] = bits[p - 1] + layout.plane_bytes[p - 1];
            Set::unpack(bits, &layout.levels[axis], levels + i * stride + axis);
        }
    }

    // Axes are the outer loop, so that the inner one knows its number of planes.
    static void unpack(const CodeLayout& layout, const std::uint8_t* codes, std::span<const std::uint32_t> chosen,
                       std::uint8_t* levels) {
        static_assert(max_planes == 4);
        for (std::size_t axis = 0; axis < layout.axes; axis += Set::unpacked_axes) {
            const auto has_plane = [&](std::size_t plane) { return axis / 8 < layout.plane_bytes[plane]; };
            if (has_plane(3)) unpack_axes_from<4>(axis, layout, codes, chosen, levels);
            else if (has_plane(2)) unpack_axes_from<3>(axis, layout, codes, chosen, levels);
            else if (has_plane(1)) unpack_axes_from<2>(axis, layout, codes, chosen, levels);
            else unpack_axes_from<1>(axis, layout, codes, chosen, levels);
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
        for (ScoreRow& bucket : out) {
            LI_UNROLL for (std::size_t v = 0; v < vectors; ++v) {
                store(bucket, v, Set::broadcast(std::numeric_limits<float>::lowest()));
            }
        }
        // A few rows for each bucket at a time, so that a large table is read nearly in order.
        const std::size_t band = out.size() * (4 + 256 / out.size());
        for (std::size_t first = 0; first < scores.size(); first += band) {
            const std::size_t end = least(first + band, scores.size());
            for (std::size_t bucket = 0; bucket < out.size(); ++bucket) {
                Floats best[vectors];
                LI_UNROLL for (std::size_t v = 0; v < vectors; ++v) best[v] = load(out[bucket], v);
                for (std::size_t i = first + bucket; i < end; i += out.size()) {
                    LI_UNROLL for (std::size_t v = 0; v < vectors; ++v) best[v] = Set::max(best[v], load(scores[i], v));
                }
                LI_UNROLL for (std::size_t v = 0; v < vectors; ++v) store(out[bucket], v, best[v]);
            }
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
        Floats sums[block_axes / lanes]{};  // several, since each addition would wait for the last
        for (std::size_t first = 0; first < weights.size(); first += block_axes) {
            LI_UNROLL for (std::size_t v = 0; v < block_axes / lanes; ++v) {
                const std::size_t axis = first + v * lanes;
                sums[v] = Set::multiply_add(Set::load(&weights[axis]), Set::difference(values + axis, zeros + axis), sums[v]);
            }
        }
        LI_UNROLL for (std::size_t v = 1; v < block_axes / lanes; ++v) {
            sums[0] = Set::multiply_add(Set::broadcast(1), sums[v], sums[0]);
        }
        return Set::sum(sums[0]);
    }

    static constexpr Kernel kernel(std::string_view name) {
        return {name, score_vectors, score_tokens, contenders, score_floats, maxima, at_least, unpack, dot};
    }
};

}  // namespace li
