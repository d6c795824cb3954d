#include "scorer.hpp"

#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

namespace li {
namespace {

double sum_of(const ScoreRow& row, std::size_t lanes) {
    return std::accumulate(row.lanes.begin(), row.lanes.begin() + static_cast<std::ptrdiff_t>(lanes), 0.0);
}

std::vector<float> rows_of(std::span<const ScoreRow> columns) {
    std::vector<float> rows(tile_rows * columns.size());
    for (std::size_t lane = 0; lane < tile_rows; ++lane) {
        for (std::size_t axis = 0; axis < columns.size(); ++axis) {
            rows[lane * columns.size() + axis] = columns[axis].lanes[lane];
        }
    }
    return rows;
}

// Two standard deviations of each row's product with a residual, were its levels independent.
ScoreRow likely_lift(std::span<const ScoreRow> level_columns, std::span<const float> usual_levels) {
    std::array<double, tile_rows> variances{};
    for (std::size_t axis = 0; axis < level_columns.size(); ++axis) {
        for (std::size_t lane = 0; lane < tile_rows; ++lane) {
            const double product = level_columns[axis].lanes[lane] * usual_levels[axis];
            variances[lane] += product * product;
        }
    }
    ScoreRow lift;
    std::ranges::transform(variances, lift.lanes.begin(), [](double v) { return static_cast<float>(2 * std::sqrt(v)); });
    return lift;
}

void keep_within_budget(std::vector<Term>& terms, std::span<const float> frequencies, float budget) {
    float postings = 0;
    for (const Term term : terms) postings += frequencies[term.centroid];
    if (postings <= budget) return;
    const auto worth = [&](Term term) { return term.weight / std::max(1e-9f, frequencies[term.centroid]); };
    std::vector<Scored> ranked;
    for (const Term term : terms) ranked.push_back({worth(term), term.centroid});
    // A heap, since few terms go: those that do are the frequent ones.
    std::ranges::make_heap(ranked, std::greater{}, &Scored::score);
    for (; postings > budget && ranked.size() > 1; ranked.pop_back()) {
        postings -= frequencies[ranked.front().index];
        std::ranges::pop_heap(ranked, std::greater{}, &Scored::score);
    }
    std::erase_if(terms, [&](Term term) { return worth(term) < ranked.front().score; });
}

}  // namespace

StagedScorer::StagedScorer(Matrix<const float> query) : rows_(query.rows()), dim_(query.columns) {
    for (std::size_t first = 0; first < rows_; first += tile_rows) tiles_.push_back(columns_of(query, first, dim_));
}

float StagedScorer::score(Bytes blob) const {
    constexpr std::size_t piece = 32;
    const StagedRows staged(blob, dim_);
    std::vector<float> decoded(piece * dim_);
    std::array<ScoreRow, piece + 1> scores;  // the first holds the maxima so far
    std::vector<ScoreRow> best(tiles_.size(), maximum_of({}));
    for (std::size_t first = 0; first < staged.size(); first += piece) {
        const std::size_t count = std::min(piece, staged.size() - first);
        staged.decode(first, {std::span(decoded).first(count * dim_), dim_});
        for (std::size_t tile = 0; tile < tiles_.size(); ++tile) {
            scores[0] = best[tile];
            active_kernel().score_floats(tiles_[tile], decoded, std::span(scores).subspan(1, count));
            best[tile] = maximum_of(std::span(scores).first(count + 1));
        }
    }
    double total = 0;
    for (std::size_t tile = 0; tile < best.size(); ++tile) {
        total += sum_of(best[tile], std::min(tile_rows, rows_ - tile * tile_rows));
    }
    return static_cast<float>(total);
}

Scorer::Scorer(const Codebook& codebook, Matrix<const float> query) : codebook_(codebook) {
    const ByteTable& table = codebook.centroids().table();
    require(query.columns == table.dim(), "the query's width is not the codebook's");
    for (std::size_t first = 0; first < query.rows(); first += tile_rows) {
        const auto columns = columns_of(query, first, table.zeros().size());
        const auto unpadded = std::span(columns).first(table.dim());
        std::vector<ScoreRow> level_columns(codebook.level_zeros().size());
        active_kernel().score_floats(unpadded, codebook.axes(), level_columns);
        ScoreRow on_mean;
        active_kernel().score_floats(unpadded, codebook.mean(), {&on_mean, 1});

        Part& part = parts_.emplace_back();
        part.lanes = std::min(tile_rows, query.rows() - first);
        part.on_centroids = codebook.centroids().quantize(columns);
        part.on_levels = quantize(level_columns, codebook.level_zeros(), codebook.level_reach());
        part.lift = likely_lift(level_columns, codebook.usual_levels());
        part.rows = rows_of(columns);
        part.level_rows = rows_of(level_columns);
        part.slots.assign(table.size(), -1);
        part.centroid_scores = part.buffer.take(table.size());
        mean_score_ += sum_of(on_mean, part.lanes);
    }
}

void Scorer::score_missing(Part& part) {
    active_kernel().score_vectors(part.on_centroids.tile, codebook_.centroids().table().view(), missing_,
                                  part.centroid_scores.subspan(part.scored, missing_.size()));
    part.scored += missing_.size();
}

std::vector<Term> Scorer::probe(std::size_t probes, std::size_t groups, std::span<const float> frequencies,
                                float budget) {
    require(frequencies.size() == codebook_.centroids().table().size(), "each centroid needs one frequency");
    std::vector<Term> terms;
    for (Part& part : parts_) {
        missing_ = codebook_.centroids().near(part.on_centroids.tile, part.lanes, groups);
        if (missing_.empty()) continue;
        if (part.scored > 0) std::ranges::fill(part.slots, -1);
        part.scored = 0;
        for (std::size_t slot = 0; slot < missing_.size(); ++slot) {
            part.slots[missing_[slot]] = static_cast<std::int32_t>(slot);
        }
        score_missing(part);
        const std::size_t count = std::min(probes, part.scored - 1) + 1;
        for (const auto& best : best_by_lane(part.centroid_scores.first(part.scored), part.lanes, count)) {
            for (const Scored centroid : best) {
                const float lead = centroid.score - best.back().score;
                if (lead > 0) terms.push_back({missing_[centroid.index], lead});
            }
        }
    }
    std::vector<float> weights(frequencies.size());
    std::vector<std::uint64_t> present((frequencies.size() + 63) / 64);
    for (const Term term : terms) {
        weights[term.centroid] += term.weight;
        present[term.centroid / 64] |= std::uint64_t{1} << term.centroid % 64;
    }
    terms.clear();
    for (std::uint32_t word = 0; word < present.size(); ++word) {
        for (std::uint64_t bits = present[word]; bits; bits &= bits - 1) {
            const std::uint32_t centroid = word * 64 + static_cast<std::uint32_t>(std::countr_zero(bits));
            if (std::isfinite(weights[centroid])) terms.push_back({centroid, weights[centroid]});
        }
    }
    if (!terms.empty()) keep_within_budget(terms, frequencies, budget);
    return terms;
}

std::span<const ScoreRow> Scorer::score_tokens(Part& part, const Tokens& tokens, bool skim) {
    missing_.clear();
    token_centroids_.resize(tokens.size());
    for (std::size_t token = 0; token < tokens.size(); ++token) {
        std::int32_t& slot = part.slots[tokens.centroid(token)];
        if (slot < 0) {
            slot = static_cast<std::int32_t>(part.scored + missing_.size());
            missing_.push_back(static_cast<std::uint32_t>(tokens.centroid(token)));
        }
        token_centroids_[token] = &part.centroid_scores[slot];
    }
    score_missing(part);
    chosen_.resize(tokens.size());
    if (skim && tokens.across_step >= 0) {
        chosen_.resize(active_kernel().contenders(tokens, token_centroids_, part.lift, part.lanes, chosen_));
    } else {
        std::iota(chosen_.begin(), chosen_.end(), 0u);
    }
    const auto scores = token_scores_.take(chosen_.size());
    active_kernel().score_tokens(part.on_levels.tile, codebook_.layout(), tokens, token_centroids_, chosen_, scores);
    return scores;
}

float Scorer::estimate(Bytes blob, bool skim) {
    const Tokens tokens = codebook_.parse(blob);
    double total = mean_score_;
    for (Part& part : parts_) total += sum_of(maximum_of(score_tokens(part, tokens, skim)), part.lanes);
    return static_cast<float>(total);
}

float Scorer::exact(Bytes blob) {
    const Tokens tokens = codebook_.parse(blob);
    double total = mean_score_;
    for (Part& part : parts_) total += exact_sum(part, tokens);
    return static_cast<float>(total);
}

double Scorer::exact_sum(Part& part, const Tokens& tokens) {
    const ByteTable& table = codebook_.centroids().table();
    const ByteVectors centroids = table.view();
    const CodeLayout layout = codebook_.layout();
    const Kernel& kernel = active_kernel();
    const auto estimates = score_tokens(part, tokens, false);

    // By Cauchy-Schwarz no estimate is off by more than the query's rounding error times the token's length.
    const float centroid_reach =
        table.longest() * std::max(std::abs(tokens.along_base), std::abs(tokens.along_base + 255 * tokens.along_step));
    const float level_reach = codebook_.longest_levels() * std::abs(255 * tokens.across_step);
    ScoreRow threshold = maximum_of(estimates);
    for (std::size_t lane = 0; lane < tile_rows; ++lane) {
        threshold.lanes[lane] -=
            2 * (part.on_centroids.error.lanes[lane] * centroid_reach + part.on_levels.error.lanes[lane] * level_reach);
    }

    const Matrix<const float> rows{part.rows, centroids.dim}, level_rows{part.level_rows, layout.axes};
    ScoreRow best = maximum_of({});
    alignas(64) std::array<std::uint8_t, max_axes> levels;
    std::size_t unpacked = tokens.size();
    const auto rescore = [&](std::size_t token, std::size_t lane) {
        if (std::exchange(unpacked, token) != token) {
            kernel.unpack(layout, tokens.codes.data(), std::span(chosen_).subspan(token, 1), levels.data());
        }
        const std::size_t id = tokens.centroid(token);
        const float on_centroid = kernel.dot(rows[lane], &centroids.values[id * centroids.dim], table.zeros().data());
        const float on_levels = kernel.dot(level_rows[lane], levels.data(), codebook_.level_zeros().data());
        best.lanes[lane] = std::max(best.lanes[lane], tokens.centroid_weight(token) * centroids.scales[id] * on_centroid +
                                                          tokens.residual_weight(token) * on_levels);
    };
    for_each_at_least(estimates, with_unused_lanes_closed(threshold, part.lanes), rescore);
    return sum_of(best, part.lanes);
}

}  // namespace li
