#pragma once

#include <memory>
#include <vector>

#include "server/rows/rows.h"

namespace cr::server {

// A copy of the stored rows among some keys, with both their weights and their updater's state.
struct FullRows {
  static FullRows Of(const Rows& rows, Keys of) {
    constexpr std::size_t kFloatsAtOnceMax = std::size_t{1} << 20;
    if (of.count * rows.width() <= kFloatsAtOnceMax) return Copy(rows, of, rows.width());
    // An erase may name very many wide rows that do not exist. Looking the keys up first avoids
    // allocating memory for those.
    FullRows copy = Copy(rows, of, 0);
    copy.floats = Copy(rows, Keys::List(copy.keys), rows.width()).floats;
    return copy;
  }
  static std::vector<Key> StoredKeys(const Rows& rows, Keys of) { return Copy(rows, of, 0).keys; }

  std::vector<Key> keys;
  std::vector<float> floats;
  std::vector<Key> absent;  // The keys that have no row.

 private:
  // With a `width` of 0, only the keys are copied.
  static FullRows Copy(const Rows& rows, Keys of, std::size_t width) {
    FullRows copy;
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
