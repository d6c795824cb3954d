// Python bindings; li_adapter/_native.pyi describes them. Anything that loops runs without the GIL.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <mutex>
#include <optional>

#include "scorer.hpp"

namespace nb = nanobind;
using namespace li;

namespace {

template <class T, int dimensions>
using Array = nb::ndarray<const T, nb::ndim<dimensions>, nb::c_contig, nb::device::cpu>;

template <class T>
std::span<const T> view(const Array<T, 1>& array) {
    return {array.data(), array.size()};
}

template <class T>
Matrix<const T> view(const Array<T, 2>& array) {
    require(array.shape(1) > 0, "a matrix has no columns");
    return {{array.data(), array.size()}, array.shape(1)};
}

Bytes view(const nb::bytes& bytes) { return {static_cast<const std::uint8_t*>(bytes.data()), bytes.size()}; }

// A new NumPy array, filled without the GIL.
template <class T>
nb::ndarray<nb::numpy, T> filled(std::initializer_list<std::size_t> shape, auto fill) {
    std::size_t size = 1;
    for (const std::size_t extent : shape) size *= extent;
    auto values = std::make_unique_for_overwrite<T[]>(size);
    {
        nb::gil_scoped_release released;
        fill(std::span(values.get(), size));
    }
    T* data = values.release();
    return {data, shape, nb::capsule(data, [](void* owned) noexcept { delete[] static_cast<T*>(owned); })};
}

// Scores staged blobs, and those of the codebook if there is one.
class Query {
  public:
    Query(const Array<float, 2>& rows, const Codebook* codebook) : staged_(view(rows)) {
        if (codebook) coded_.emplace(*codebook, view(rows));
    }

    auto probe(std::size_t probes, std::size_t groups, const Array<float, 1>& frequencies, float budget,
               std::uint32_t first_index) {
        require(coded_.has_value(), "there are no centroids to probe");
        const nb::gil_scoped_release released;
        const std::scoped_lock lock(mutex_);
        std::pair<std::vector<std::uint32_t>, std::vector<float>> sparse;
        for (const Term term : coded_->probe(probes, groups, view(frequencies), budget)) {
            sparse.first.push_back(first_index + term.centroid);
            sparse.second.push_back(term.weight);
        }
        return sparse;
    }

    auto score(const std::vector<nb::bytes>& blobs, bool exact, bool skim) {
        std::vector<Bytes> views;
        for (const nb::bytes& blob : blobs) views.push_back(view(blob));
        return filled<float>({views.size()}, [&](std::span<float> scores) {
            const std::scoped_lock lock(mutex_);
            std::ranges::transform(views, scores.begin(), [&](Bytes blob) {
                if (!coded_ || generation_of(blob) == 0) return staged_.score(blob);
                return exact ? coded_->exact(blob) : coded_->estimate(blob, skim);
            });
        });
    }

  private:
    StagedScorer staged_;
    std::optional<Scorer> coded_;
    std::mutex mutex_;
};

auto reconstruct(const nb::bytes& blob, std::size_t dim, const Codebook* codebook) {
    require(dim >= 1 && dim <= max_axes, "the vector width is out of range");
    if (!codebook || generation_of(view(blob)) == 0) {
        const StagedRows staged(view(blob), dim);
        return filled<float>({staged.size(), dim}, [&](std::span<float> out) { staged.decode(0, {out, dim}); });
    }
    require(dim == codebook->mean().size(), "the vector width is not the codebook's");
    const Tokens tokens = codebook->parse(view(blob));
    return filled<float>({tokens.size(), dim}, [&](std::span<float> out) { codebook->reconstruct(tokens, {out, dim}); });
}

}  // namespace

NB_MODULE(_native, module) {
    nb::set_leak_warnings(false);  // an index that is still open at exit is no leak
    module.def("kernels", [] {
        std::vector<std::string_view> names;
        for (const Kernel* kernel : available_kernels()) names.push_back(kernel->name);
        return names;
    });
    module.def("active_kernel", [] { return active_kernel().name; });
    module.def("use_kernel", use_kernel);
    module.def("reconstruct", reconstruct, nb::arg("blob"), nb::arg("dim"), nb::arg("codebook").none());

    nb::class_<ByteTable>(module, "ByteTable")
        .def("__init__", [](ByteTable* self, const Array<std::int8_t, 2>& values, const Array<float, 1>& scales) {
            new (self) ByteTable(view(values), view(scales));
        });

    nb::class_<Centroids>(module, "Centroids")
        .def("__init__",
             [](Centroids* self, const ByteTable& table, const ByteTable& centres, const Array<std::uint32_t, 1>& sizes) {
                 new (self) Centroids(table, centres, view(sizes));
             })
        .def("assign", [](const Centroids& self, const Array<float, 2>& rows, std::size_t groups) {
            return filled<std::uint32_t>({rows.shape(0)}, [&](auto out) { self.assign(view(rows), groups, out); });
        });

    nb::class_<Codebook>(module, "Codebook")
        .def("__init__", [](Codebook* self, std::uint32_t generation, const Centroids& centroids,
                            const Array<float, 1>& mean, const Array<float, 2>& axes,
                            const Array<std::uint8_t, 1>& widths, const Array<std::int8_t, 2>& levels) {
            new (self) Codebook(generation, centroids, view(mean), view(axes), view(widths), view(levels));
        });

    nb::class_<Query>(module, "Query")
        .def(nb::init<const Array<float, 2>&, const Codebook*>(), nb::arg("rows"), nb::arg("codebook").none(),
             nb::keep_alive<1, 3>())
        .def("probe", &Query::probe)
        .def("score", &Query::score, nb::arg("blobs"), nb::arg("exact"), nb::arg("skim") = false);
}
