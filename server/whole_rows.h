#pragma once

#include <memory>
#include <vector>

#include "server/rows.h"

namespace cr::server {

// Copies of the stored rows among some keys, weights and state; and the keys that had none.
struct WholeRows {
  // With `floats` left empty, if only the keys are wanted.
  static WholeRows Of(const Rows& rows, Keys of, bool with_floats = true) {
    const std::size_t width = with_floats ? rows.width() : 0;
    WholeRows copy;
    if (of.count == 0) return copy;
    const auto stored = std::make_unique<bool[]>(of.count);
    copy.floats.resize(of.count * width);
    float* const floats = copy.floats.data();
    rows.Get(of, stored.get(), with_floats ? floats : nullptr);
    for (std::size_t i = 0; i < of.count; ++i) {
      if (stored[i] && i > copy.keys.size()) {
        std::copy_n(floats + i * width, width, floats + copy.keys.size() * width);
      }
      (stored[i] ? copy.keys : copy.absent).push_back(of[i]);
    }
    copy.floats.resize(copy.keys.size() * width);
    return copy;
  }

  std::vector<Key> keys;
  std::vector<float> floats;
  std::vector<Key> absent;
};

}  // namespace cr::server
