#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "learn/formats/rows.h"
#include "learn/formats/schema.h"
#include "learn/reading/sample.h"

// A new model's columns are standardised by its first rows, and those mislead if the input is in
// order of a column, as a log is of its time. Later values then lie tens of deviations away, where
// they are no longer linear, and where their gradients make training oscillate.
namespace cr::learn {

// Finds better centers and scales for such columns. It leaves those alone that are in a cross,
// whose products could not be converted.
class Drift {
 public:
  explicit Drift(const Schema& schema);

  // The rows must come in the input's order.
  void Observe(const Rows& rows);

  // After all rows: the schema in which each column that has drifted is standardised by all.
  Schema FittedToAllRows() const;
  // After the first rows of a stream: the schema in which each column that rises or falls steadily
  // has a larger scale, since it will probably go on doing so.
  Schema WithRoomForTrends() const;

 private:
  // Of a column's standardised values, with their logarithm undone, and of their rows' numbers.
  struct Sums {
    double count = 0;
    double values = 0, squares = 0, tamed_squares = 0;
    double rows = 0, row_squares = 0, products = 0;
    Sample sample;

    double Mean() const { return values / count; }
    double Variance() const { return squares / count - Mean() * Mean(); }
    double CorrelationWithRow() const;
  };

  const Schema schema_;
  absl::flat_hash_map<std::uint64_t, std::size_t> columns_;  // By the key of their numbers.
  std::vector<Sums> sums_;                                   // One for each column.
  double rows_ = 0;
};

// Converts rows that were read under `from` to what `to`, a result of Drift, would have made.
class Restandardizer {
 public:
  Restandardizer(const Schema& from, const Schema& to);
  void Apply(Rows& rows) const;

 private:
  struct Line {
    double slope, offset;
  };
  absl::flat_hash_map<std::uint64_t, Line> lines_;
};

}  // namespace cr::learn
