// Holds every kernel to the scalar one without Python, so that it can run under sanitizers and emulators.
#include <cmath>
#include <cstdio>
#include <cstring>
#include <random>

#include "scorer.hpp"

using namespace li;

namespace {

std::mt19937 generator(7);

int between(int low, int high) { return std::uniform_int_distribution(low, high)(generator); }

template <class T>
std::vector<T> numbers(std::size_t count, int low, int high, float unit = 1) {
    std::vector<T> values(count);
    for (T& value : values) value = static_cast<T>(static_cast<float>(between(low, high)) * unit);
    return values;
}

template <class T>
void append(std::vector<std::uint8_t>& blob, const std::vector<T>& values) {
    const auto* bytes = reinterpret_cast<const std::uint8_t*>(values.data());
    blob.insert(blob.end(), bytes, bytes + values.size() * sizeof(T));
}

ByteTable random_table(std::size_t size, std::size_t dim) {
    return {{numbers<std::int8_t>(size * dim, -63, 63), dim}, numbers<float>(size, 50, 100, 1e-4f)};
}

Codebook random_codebook(std::size_t dim) {
    const auto sizes = numbers<std::uint32_t>(between(1, 6), 1, 50);
    std::size_t centroids = 0;
    for (const std::uint32_t size : sizes) centroids += size;
    auto widths = numbers<std::uint8_t>(between(1, static_cast<int>(round_up(dim, block_axes) / block_axes)), 1, 4);
    std::ranges::sort(widths, std::greater{});
    return {1,
            {random_table(centroids, dim), random_table(sizes.size(), dim), sizes},
            numbers<float>(dim, -100, 100, 1e-3f),
            {numbers<float>(widths.size() * block_axes * dim, -100, 100, 1e-4f), dim},
            widths,
            {numbers<std::int8_t>(max_planes * block_axes, -21, 21), block_axes}};
}

std::vector<std::uint8_t> random_blob(const Codebook* codebook, std::size_t dim) {
    const std::uint32_t rows = between(1, 70);
    std::vector<std::uint8_t> blob;
    append(blob, std::vector<std::uint32_t>{codebook != nullptr, rows});
    if (codebook) {
        append(blob, numbers<std::uint8_t>(rows * codebook->layout().code_bytes, 0, 255));
        append(blob, numbers<std::uint16_t>(rows, 0, static_cast<int>(codebook->centroids().table().size()) - 1));
        append(blob, numbers<std::uint8_t>(2 * rows, 0, 255));
        append(blob, std::vector<float>{0.2f, 0.003f, 0.002f});
    } else {
        append(blob, numbers<float>(rows, 1, 100, 1e-4f));
        append(blob, numbers<std::int8_t>(rows * dim, -127, 127));
    }
    return {blob.begin(), blob.end()};  // without spare capacity, which would hide a read past the end
}

// Everything that the active kernel computes for one case, as one list.
std::vector<float> results(const Codebook& codebook, Matrix<const float> query, Bytes packed, Bytes staged) {
    Scorer scorer(codebook, query);
    std::vector<float> all{scorer.estimate(packed), scorer.estimate(packed, true), scorer.exact(packed),
                           StagedScorer(query).score(staged)};
    const std::size_t centroids = codebook.centroids().table().size();
    for (const std::size_t groups : {1, 100}) {
        float weight = 0;
        for (const Term term : scorer.probe(4, groups, std::vector(centroids, 0.1f), 1e9f)) weight += term.weight;
        all.insert(all.end(), {weight, scorer.exact(packed)});
        std::vector<std::uint32_t> labels(query.rows());
        codebook.centroids().assign(query, groups, labels);
        all.insert(all.end(), labels.begin(), labels.end());
    }
    const Tokens tokens = codebook.parse(packed);
    std::vector<float> rows(tokens.size() * query.columns);
    codebook.reconstruct(tokens, {rows, query.columns});
    all.insert(all.end(), rows.begin(), rows.end());
    return all;
}

bool is_refused(const Codebook& codebook, Matrix<const float> query, Bytes blob) {
    try {
        Scorer(codebook, query).exact(blob);
    } catch (const std::invalid_argument&) {
        return true;
    }
    return false;
}

}  // namespace

int main() {
    int failures = 0;
    for (int round = 0; round < 60; ++round) {
        const std::size_t dim = round % 3 ? between(2, 300) : 128;
        const Codebook codebook = random_codebook(dim);
        const auto values = numbers<float>(between(1, 70) * dim, -1000, 1000, 1e-4f);
        const Matrix<const float> query{values, dim};
        auto packed = random_blob(&codebook, dim);
        const auto staged = random_blob(nullptr, dim);
        use_kernel("scalar");
        const auto expected = results(codebook, query, packed, staged);
        for (const Kernel* kernel : available_kernels()) {
            use_kernel(kernel->name);
            const auto close = [](float a, float b) { return std::abs(a - b) <= 1e-4f * (1 + std::abs(b)); };
            if (std::ranges::equal(results(codebook, query, packed, staged), expected, close)) continue;
            std::printf("%s differs from scalar in round %d\n", kernel->name.data(), round);
            ++failures;
        }
        failures += !is_refused(codebook, query, Bytes(packed).first(between(0, static_cast<int>(packed.size()) - 1)));
        packed[between(0, static_cast<int>(packed.size()) - 1)] = 0xff;
        is_refused(codebook, query, packed);  // either answer is right; the sanitizers judge this one
    }
    for (const Kernel* kernel : available_kernels()) std::printf("checked %s\n", kernel->name.data());
    return failures != 0;
}
