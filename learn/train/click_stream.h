#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "learn/formats/random.h"

namespace cr::learn {

struct ClickStreamOptions {
  std::uint64_t seed = 0;  // Fixes the hidden model.
  // Streams of one seed are different rows from the same model: one to train on, one to test on.
  std::uint64_t stream = 0;
  std::uint64_t ids_max = 1'000'000;  // Distinct ids in the widest columns.
};

// An endless, made-up click log as Criteo TSV. Ids follow Zipf's law, counts have long tails, some
// fields are empty, and about a quarter of the rows are clicks, drawn from a hidden logistic model.
// Not thread-safe.
class ClickStream {
 public:
  explicit ClickStream(const ClickStreamOptions& options = {});

  // Appends whole lines to `text`. If `truth` is given, appends each row's true click probability,
  // which no model can beat.
  void Append(std::size_t rows, std::string& text, std::vector<float>* truth = nullptr);

 private:
  double AppendRow(std::string& text);
  double HiddenWeight(std::size_t column, std::uint64_t value) const;

  std::uint64_t model_seed_;
  std::vector<double> log_ids_;  // For each categorical column.
  Random random_;
};

// Writes the first rows of a stream to a file, or to standard output for "-". Throws Error.
void WriteClickStream(const std::string& path, std::uint64_t rows,
                      const ClickStreamOptions& options = {});

}  // namespace cr::learn
