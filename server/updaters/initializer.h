#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <utility>

#include "core/map/table_spec.h"

namespace cr::server {

// The weights of rows that were never written. They follow from the seed, the key and the column
// alone, with the same bits on every machine. Absent rows are not stored, so this is a stored
// format: a change here would change the contents of existing tables.
class Initializer {
 public:
  explicit Initializer(const TableSpec& spec)
      : spec_(spec.initializer), seed_(spec.seed), dim_(spec.dim) {}
  // Rows of `dim` floats that are derived from those of another Initializer.
  using Derive = std::function<void(Key, float*)>;
  Initializer(std::size_t dim, Derive derive) : dim_(dim), derive_(std::move(derive)) {}

  // Writes `dim` weights for each of `rows` keys from `first`.
  void Fill(Key first, std::size_t rows, float* out) const;

 private:
  InitializerSpec spec_;
  std::uint64_t seed_ = 0;
  std::size_t dim_;
  Derive derive_;
};

}  // namespace cr::server
