#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "learn/formats/rows.h"
#include "learn/formats/schema.h"
#include "learn/reading/sample.h"

// One learning rate suits all features only if their values are all about 1. A table's columns are
// standardised by its schema. Any other feature whose values are far from 1 gets a scale when it is
// first seen, which the model keeps for good.
namespace cr::learn {

struct Scale {
  double center = 0;
  double scale = 1;

  bool operator==(const Scale&) const = default;
};
// By key. The entry for kAllOthers divides the values of the features that have none of their own.
using Scales = std::map<std::uint64_t, Scale>;
inline constexpr std::uint64_t kAllOthers = kBiasKey;

// With more features than this that have values, they are a vocabulary and not measurements. The
// sizes of its values then mean something, as in tf-idf, and only the extreme ones are scaled.
inline constexpr std::size_t kMeasurementsMax = 1000;

// Each scale is an attribute of its own, so that several processes can add theirs.
Attributes ToAttributes(const Scales& scales);
// Throws InvalidArgument, naming `table`, if one is damaged.
Scales ScalesIn(const Attributes& attributes, const std::string& table);

// Whether any feature of such a model may have a scale.
bool TakesScales(const Schema& schema);

// Turns values as they are read into values as the model takes them. Immutable.
class Scaler {
 public:
  Scaler(const Schema& schema, const Scales& scales);
  void Apply(Rows& rows) const;

 private:
  bool active_;
  double others_ = 1;
  absl::flat_hash_map<std::uint64_t, std::size_t> places_;  // In `scales_`.
  std::vector<Scale> scales_;
};

// Finds the features that need a scale. Not thread-safe.
class ScaleFinder {
 public:
  explicit ScaleFinder(const Schema& schema);

  void Observe(const Rows& rows);
  // Judges the features that have appeared since the last call, and never those again. Returns the
  // scales to add to `known`.
  Scales Judge(const Scales& known);

 private:
  struct Values {
    double count = 0;
    double mean = 0;
    double squares = 0;              // Sums the squared differences from the mean.
    std::unique_ptr<Sample> sample;  // Only the first kMeasurementsMax features get one.

    Moments Typical() const;
    double RootMeanSquare() const;
  };

  double CommonScale() const;

  bool active_;
  bool absent_is_missing_;  // And otherwise zero.
  bool first_ = true;
  absl::flat_hash_set<std::uint64_t> judged_;
  // These three are of the rows since the last judgment.
  absl::flat_hash_map<std::uint64_t, Values> observed_;
  double rows_ = 0;
  double features_ = 0;
};

}  // namespace cr::learn
