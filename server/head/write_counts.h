#pragma once

#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "core/map/table_spec.h"
#include "server/head/admission/sketch.h"

namespace cr::server {

// Keeps the rows of a model that are written often from being evicted. By age alone, one batch with
// more new keys than the table has room for would erase every row. The counts are not replicated,
// so a new head goes by age until it has counted again.
class WriteCounts {
 public:
  // A row's last write, and its key.
  using Age = std::pair<Duration, Key>;

  // Counts a write, unless the table takes no gradients. The first call makes room for `rows`.
  void Add(const TableSpec& spec, std::span<const Key> keys, std::uint64_t rows);
  // Removes the most often written rows from the candidates for eviction, up to four fifths of
  // `rows_max`. The last fifth stays for new rows, so that they can prove themselves.
  void Spare(std::vector<Age>& candidates, std::uint64_t rows_max) const;

 private:
  std::optional<Sketch> sketch_;
};

}  // namespace cr::server
