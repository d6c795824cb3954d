// One query against one generation: the centroids to probe, and MaxSim over blobs.
#pragma once

#include "codebook.hpp"

namespace li {

struct Term {
    std::uint32_t centroid;
    float weight;
};

// Exact MaxSim against staged rows.
class StagedScorer {
  public:
    explicit StagedScorer(Matrix<const float> query);
    float score(Bytes blob) const;

  private:
    std::size_t rows_, dim_;
    std::vector<std::vector<ScoreRow>> tiles_;
};

// Keeps the centroid scores that it has computed, so it serves one thread at a time. The codebook must outlive it.
class Scorer {
  public:
    Scorer(const Codebook& codebook, Matrix<const float> query);

    // The sparse query, by rising centroid. Each row gives its `probes` best centroids their lead over the next one.
    // The terms that give least weight for their `frequencies` are dropped until those sum to at most `budget`.
    std::vector<Term> probe(std::size_t probes, std::size_t groups, std::span<const float> frequencies, float budget);

    // MaxSim with the query in int8. `skim` leaves out the tokens whose centroids are so far behind for every row that
    // their residuals would rarely make up for it, so the result can be a little low.
    float estimate(Bytes blob, bool skim = false);

    // MaxSim in float32. Only tokens whose estimate is within the rounding error of a row's best are recomputed.
    float exact(Bytes blob);

  private:
    struct Part {
        std::size_t lanes;
        QuantizedTile on_centroids, on_levels;
        ScoreRow lift;                        // the most that a residual of weight 1 is likely to add
        std::vector<float> rows, level_rows;  // row-major, for the exact pass
        std::vector<std::int32_t> slots;      // a centroid's place in `centroid_scores`, or -1
        ScoreBuffer buffer;
        std::span<ScoreRow> centroid_scores;
        std::size_t scored = 0;
    };

    void score_missing(Part& part);
    std::span<const ScoreRow> score_tokens(Part& part, const Tokens& tokens, bool skim);
    double exact_sum(Part& part, const Tokens& tokens);

    const Codebook& codebook_;
    double mean_score_ = 0;
    std::vector<Part> parts_;
    std::vector<std::uint32_t> missing_, chosen_;
    std::vector<const ScoreRow*> token_centroids_;
    ScoreBuffer token_scores_;
};

}  // namespace li
