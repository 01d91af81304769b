#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "core/base/types.h"

// A push is applied exactly once on each arc, but its worker may die when only some arcs have it.
// So each arc keeps its own position in each chunk that is being learned. The positions are rows of
// a hidden table, which belongs to the job's table and is dropped with it. A position travels as
// the last run of the slice that holds the push's rows, and so commits in the same delta.
namespace cr {

inline constexpr std::string_view kPositionsPrefix = ".positions-of-table-";

inline std::string PositionsTableName(TableId table) {
  return std::string(kPositionsPrefix) + std::to_string(Raw(table));
}
inline bool IsPositionsTable(std::string_view name) { return name.starts_with(kPositionsPrefix); }

// A row of that table says that the arc's last push of a chunk led from one position to another.
// Each is two digits, which floats hold exactly.
struct PositionStep {
  static constexpr std::uint32_t kDim = 4;
  static constexpr std::uint64_t kBase = std::uint64_t{1} << 23;
  static constexpr std::uint64_t kEnd = kBase * kBase;

  static PositionStep FromRow(const float* row) {
    // A peer may send any float.
    const auto digit = [&](int i) {
      return row[i] >= 0 && row[i] < kBase ? static_cast<std::uint64_t>(row[i]) : 0;
    };
    return {digit(0) * kBase + digit(1), digit(2) * kBase + digit(3)};
  }
  std::array<float, kDim> ToRow() const {
    const auto digit = [](std::uint64_t value) { return static_cast<float>(value % kBase); };
    return {digit(from / kBase), digit(from), digit(to / kBase), digit(to)};
  }

  std::uint64_t from = 0;
  std::uint64_t to = 0;
};

}  // namespace cr
