#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "learn/formats/rows.h"
#include "learn/formats/schema.h"

namespace cr::learn {

// Adds the products of features that --cross asks for. A feature belongs to one group: its column,
// its namespace, its libffm field or its LIBSVM index. Immutable.
class Crosses {
 public:
  explicit Crosses(const Schema& schema);

  bool empty() const { return crosses_.empty(); }
  // A column's name must be case-folded first.
  static std::uint64_t GroupNamed(std::string_view name);

  // `groups` has one entry for each feature of the row that is not yet ended. Throws BadRow.
  void AddTo(Rows& rows, std::span<const std::uint64_t> groups) const;

 private:
  using Term = std::optional<std::uint64_t>;  // Nothing stands for any other group.
  class Expansion;

  std::vector<std::vector<Term>> crosses_;  // Equal terms are neighbours, and wildcards are last.
};

}  // namespace cr::learn
