// The loops of chainring.torch that touch every id: removing duplicates, pooling rows into bags,
// and summing the bags' gradients for each row. The caller allocates all arrays.
#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <utility>

#include "python/binding.h"

namespace cr::python {
namespace {

using Index = std::int64_t;
template <typename Element>
using Vector = nb::ndarray<Element, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
template <typename Element>
using Matrix = nb::ndarray<Element, nb::ndim<2>, nb::c_contig, nb::device::cpu>;
using Weights = std::optional<Vector<const float>>;

void Require(bool condition, const char* problem) {
  if (!condition) throw chainring::InvalidArgument(problem);
}

template <typename Array>
Index Size(const Array& array) {
  return static_cast<Index>(array.size());
}

// The ids are those of several tables, and each table's stop at its entry of `ends`. Writes each
// table's distinct ids to `keys`, one table after another, and each id's place among the keys of
// its table to `places`. Returns how many keys each table has.
std::vector<Index> Distinct(const Vector<const Index>& ids, const std::vector<Index>& ends,
                            const Vector<Index>& keys, const Vector<Index>& places) {
  Require(keys.size() == ids.size() && places.size() == ids.size(), "an output has another size");
  Require(!ends.empty() && ends.front() >= 0 && ends.back() == Size(ids) &&
              std::ranges::is_sorted(ends),
          "the tables' ends do not divide the ids");
  return WithoutGil([&] {
    std::vector<Index> counts;
    counts.reserve(ends.size());
    Index* next_key = keys.data();
    Index i = 0;
    for (const Index end : ends) {
      absl::flat_hash_map<Index, Index> seen;
      seen.reserve(end - i);
      for (; i < end; ++i) {
        const auto [entry, first] = seen.try_emplace(ids(i), Size(seen));
        if (first) *next_key++ = ids(i);
        places(i) = entry->second;
      }
      counts.push_back(Size(seen));
    }
    return counts;
  });
}

void AddScaled(float* __restrict to, const float* __restrict from, float scale, Index count) {
  for (Index i = 0; i < count; ++i) to[i] += scale * from[i];
}

// One batch of bags for each of several features. The rows of all tables are in one flat array. The
// pooled matrix has a line for each example, in which the features stand side by side.
class Bags {
 public:
  // Each line of `features` has the fields of a Feature. The bags are in the order of the features,
  // and bag b has the places from offsets[b] to offsets[b + 1].
  Bags(const Matrix<const Index>& features, Vector<const Index> places, Vector<const Index> offsets)
      : places_(std::move(places)), offsets_(std::move(offsets)) {
    const auto count = static_cast<Index>(features.shape(0));
    Require(count > 0 && features.shape(1) == 4, "a feature needs four numbers");
    Require(Size(offsets_) > 0 && (Size(offsets_) - 1) % count == 0,
            "the features have different numbers of bags");
    examples_ = (Size(offsets_) - 1) / count;
    Require(offsets_(0) == 0 && offsets_(Size(offsets_) - 1) == Size(places_) &&
                std::is_sorted(offsets_.data(), offsets_.data() + offsets_.size()),
            "the bags' offsets do not divide the ids");
    for (Index f = 0; f < count; ++f) {
      const Feature feature{features(f, 0), features(f, 1), features(f, 2), features(f, 3) != 0};
      Require(feature.first_float >= 0 && feature.rows >= 0 && feature.dim > 0,
              "a feature has a negative size");
      Require(std::all_of(places_.data() + offsets_(f * examples_),
                          places_.data() + offsets_((f + 1) * examples_),
                          [&](Index place) { return place >= 0 && place < feature.rows; }),
              "a place is outside its table's rows");
      features_.push_back(feature);
      width_ += feature.dim;
      row_floats_ = std::max(row_floats_, feature.first_float + feature.rows * feature.dim);
    }
  }

  void Pool(const Vector<const float>& rows, const Weights& weights,
            const Matrix<float>& pooled) const {
    CheckSizes(rows, weights, pooled);
    WithoutGil([&] {
      std::fill_n(pooled.data(), pooled.size(), 0.0F);
      ForEachId(weights, [&](const Use& use) {
        AddScaled(pooled.data() + use.bag, rows.data() + use.row, use.scale, use.dim);
      });
    });
  }

  void SumGradients(const Matrix<const float>& of_pooled, const Weights& weights,
                    const Vector<float>& of_rows) const {
    CheckSizes(of_rows, weights, of_pooled);
    WithoutGil([&] {
      std::fill_n(of_rows.data(), of_rows.size(), 0.0F);
      ForEachId(weights, [&](const Use& use) {
        AddScaled(of_rows.data() + use.row, of_pooled.data() + use.bag, use.scale, use.dim);
      });
    });
  }

  void WeightGradients(const Matrix<const float>& of_pooled, const Vector<const float>& rows,
                       const Vector<float>& of_weights) const {
    CheckSizes(rows, std::optional(of_weights), of_pooled);
    WithoutGil([&] {
      ForEachId(std::nullopt, [&](const Use& use) {
        const float* row = rows.data() + use.row;
        of_weights(use.id) =
            use.scale * std::inner_product(row, row + use.dim, of_pooled.data() + use.bag, 0.0F);
      });
    });
  }

 private:
  struct Feature {
    Index first_float;  // Of its table's rows.
    Index rows;
    Index dim;
    bool mean;
  };

  // One id in one bag. `row` and `bag` count floats, in the rows and in the pooled matrix.
  struct Use {
    Index id, row, bag, dim;
    float scale;
  };

  template <typename Rows, typename OptionalWeights, typename Pooled>
  void CheckSizes(const Rows& rows, const OptionalWeights& weights, const Pooled& pooled) const {
    Require(Size(rows) >= row_floats_, "there are too few rows");
    Require(!weights || weights->size() == places_.size(), "there must be one weight for each id");
    Require(std::cmp_equal(pooled.shape(0), examples_) && std::cmp_equal(pooled.shape(1), width_),
            "the pooled matrix has another shape");
  }

  template <typename Visit>
  void ForEachId(const Weights& weights, Visit visit) const {
    const Index* places = places_.data();
    const Index* offsets = offsets_.data();
    const float* scales = weights ? weights->data() : nullptr;
    Index column = 0;
    for (const Feature& feature : features_) {
      for (Index example = 0; example < examples_; ++example, ++offsets) {
        const Index begin = offsets[0], end = offsets[1];
        const float share = feature.mean && end > begin ? 1 / static_cast<float>(end - begin) : 1;
        for (Index id = begin; id < end; ++id) {
          visit(Use{id, feature.first_float + places[id] * feature.dim, example * width_ + column,
                    feature.dim, scales == nullptr ? share : share * scales[id]});
        }
      }
      column += feature.dim;
    }
  }

  Vector<const Index> places_, offsets_;
  std::vector<Feature> features_;
  Index examples_ = 0, width_ = 0, row_floats_ = 0;
};

}  // namespace

void BindEmbeddings(nb::module_& module) {
  module.def("distinct", &Distinct);
  nb::class_<Bags>(module, "Bags")
      .def(nb::init<const Matrix<const Index>&, Vector<const Index>, Vector<const Index>>())
      .def("pool", &Bags::Pool, kArg, kOrNone, kArg)
      .def("sum_gradients", &Bags::SumGradients, kArg, kOrNone, kArg)
      .def("weight_gradients", &Bags::WeightGradients);
}

}  // namespace cr::python
