#pragma once

#include <memory>
#include <vector>

#include "server/rows/rows.h"

namespace cr::server {

// Copies of the stored rows among some keys, weights and state; and the keys that had none.
struct WholeRows {
  // With `floats` left empty, if only the keys are wanted.
  static WholeRows Of(const Rows& rows, Keys of, bool with_floats = true) {
    constexpr std::size_t kFloatsAtOnceMax = std::size_t{1} << 20;
    const std::size_t width = with_floats ? rows.width() : 0;
    // An erase may name very many wide rows that do not exist, so then the keys are looked up
    // first.
    if (of.count * width <= kFloatsAtOnceMax) return AtOnce(rows, of, width);
    WholeRows copy = AtOnce(rows, of, 0);
    copy.floats = AtOnce(rows, Keys::List(copy.keys), width).floats;
    return copy;
  }

  std::vector<Key> keys;
  std::vector<float> floats;
  std::vector<Key> absent;

 private:
  static WholeRows AtOnce(const Rows& rows, Keys of, std::size_t width) {
    WholeRows copy;
    if (of.count == 0) return copy;
    const auto stored = std::make_unique<bool[]>(of.count);
    copy.floats.resize(of.count * width);
    float* const floats = copy.floats.data();
    rows.Get(of, stored.get(), width > 0 ? floats : nullptr);
    for (std::size_t i = 0; i < of.count; ++i) {
      if (stored[i] && i > copy.keys.size()) {
        std::copy_n(floats + i * width, width, floats + copy.keys.size() * width);
      }
      (stored[i] ? copy.keys : copy.absent).push_back(of[i]);
    }
    copy.floats.resize(copy.keys.size() * width);
    return copy;
  }
};

}  // namespace cr::server
