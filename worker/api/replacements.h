#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "worker/slicing/layout.h"

namespace chainring::internal {

struct TableState;

// Leads a client's handles from tables that have been replaced to their heirs. It is thread-safe,
// and has a lock of its own because handles are used both with and without the driver's.
class Replacements {
 public:
  void Add(cr::TableId replaced, cr::TableId heir, const cr::TableSpec& spec);
  // Returns what the handle stands for now. The result lives as long as `opened`.
  const TableState& Latest(const TableState& opened);

 private:
  struct Heir {
    cr::TableId id;
    cr::worker::Shape shape;
  };

  std::atomic<bool> any_ = false;
  std::mutex mutex_;
  std::map<cr::TableId, Heir> heirs_;
};

}  // namespace chainring::internal
