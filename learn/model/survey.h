#pragma once

#include <array>

#include "learn/formats/rows.h"
#include "learn/formats/schema.h"

namespace cr::learn {

// Where a new model starts from.
struct Start {
  double lr = 0.1;  // For FTRL and AdaGrad.
  // The score that suits the mean label. A rare class is far from 0, and steps that shrink would
  // take very long to get there.
  float bias = 0;
  // The rows have a moderate number of features with values. Such features tend to move together,
  // and small steps then take very long to tell them apart.
  bool measurements = false;
};

// Sums up rows before any is learned. Not thread-safe.
class Survey {
 public:
  void Add(const Rows& rows);

  // Sets a new model's units of labels and of importance weights.
  void SetUnits(Schema& schema) const;
  // Call SetUnits first.
  Start StartFor(const Schema& schema) const;

 private:
  // Of the labels, less the first one, which keeps the sums of squares precise.
  struct Moments {
    double weights = 0;
    double sum = 0;
    double squares = 0;

    void Add(double weight, double label);
    double SquaresAround(double mean) const;
  };

  double first_label_ = 0;
  double rows_ = 0;
  Moments by_weight_;
  Moments by_squared_weight_;
  Rows sample_;
};

}  // namespace cr::learn
