#pragma once

#include <cstddef>
#include <span>

#include "core/base/types.h"

namespace cr {

// The keys of a request: a list, or `count` consecutive keys from `first`. On the wire only a dense
// table's keys may be consecutive.
struct Keys {
  static Keys List(std::span<const Key> keys) { return {keys, 0, keys.size()}; }
  static Keys Consecutive(Key first, std::size_t count) { return {{}, first, count}; }
  bool consecutive() const { return list.empty(); }
  Key operator[](std::size_t i) const { return consecutive() ? first + i : list[i]; }

  std::span<const Key> list;
  Key first = 0;
  std::size_t count = 0;
};

}  // namespace cr
