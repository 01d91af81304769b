#include "worker/slicing/merge.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <limits>

#include "core/base/counting.h"
#include "core/base/floats.h"

namespace cr::worker {
namespace {

// Finds each key's place among the distinct keys, in the order that they first appear.
template <typename Index>
class KeyIndex {
 public:
  explicit KeyIndex(std::size_t count)
      : mask_(std::bit_ceil(count * (count < kLowLoadBelow ? 4 : 2)) - 1), slots_(mask_ + 1) {
    std::fill_n(slots_.data(), mask_ + 1, Index{0});
  }

  // Returns `count`, and expects `key` to be put there, if it is not among those `distinct`.
  std::size_t Place(Key key, const Key* distinct, std::size_t count) {
    const auto product = static_cast<__uint128_t>(key) * 0x9e3779b97f4a7c15U;
    Index* const slots = slots_.data();
    std::size_t at = static_cast<std::size_t>(product >> 64) ^ static_cast<std::size_t>(product);
    for (at &= mask_; slots[at] != 0; at = (at + 1) & mask_) {
      if (distinct[slots[at] - 1] == key) return slots[at] - 1;
    }
    slots[at] = static_cast<Index>(count + 1);
    return count;
  }

 private:
  // A table that fits the cache is faster for being sparse, as its branches are then predicted.
  static constexpr std::size_t kLowLoadBelow = 1 << 16;

  std::size_t mask_;
  Array<Index> slots_;
};

template <typename Index>
void MergeWith(Distinct& rows, std::size_t width, bool last_wins, bool counts) {
  const std::span<const Key> keys = rows.keys;
  KeyIndex<Index> index(keys.size());
  std::size_t count = 0;
  while (count < keys.size() && index.Place(keys[count], keys.data(), count) == count) ++count;
  if (count == keys.size()) return;

  rows.key_storage = Array<Key>(keys.size());
  rows.value_storage = Array<float>(rows.values.size());
  Key* const distinct = rows.key_storage.data();
  float* const merged = rows.value_storage.data();
  std::copy_n(keys.data(), count, distinct);
  std::copy_n(rows.values.data(), count * width, merged);
  for (std::size_t i = count; i < keys.size(); ++i) {
    const std::size_t place = index.Place(keys[i], distinct, count);
    const float* from = rows.values.data() + i * width;
    float* to = merged + place * width;
    const bool fresh = place == count;
    if (fresh) distinct[count++] = keys[i];
    if (counts && !fresh && !last_wins) {
      AddCounts(to, from, width);
      continue;
    }
    for (std::size_t j = 0; j < width; ++j) to[j] = fresh || last_wins ? from[j] : to[j] + from[j];
  }
  rows.keys = {distinct, count};
  rows.values = {merged, count * width};
}

}  // namespace

Result<Distinct> Merge(const Shape& shape, WriteKind kind, std::span<const Key> keys,
                       std::span<const float> values) {
  Distinct rows{keys, values};
  if (std::adjacent_find(keys.begin(), keys.end(), std::greater_equal()) == keys.end()) return rows;
  const std::size_t width = values.size() / keys.size();
  const bool last_wins = shape.last_wins || kind != WriteKind::kUpdate;
  if (keys.size() < std::numeric_limits<std::uint32_t>::max()) {
    MergeWith<std::uint32_t>(rows, width, last_wins, shape.counts);
  } else {
    MergeWith<std::uint64_t>(rows, width, last_wins, shape.counts);
  }
  if (rows.keys.size() == keys.size() || last_wins) return rows;
  const std::size_t at = FindNotFinite(rows.values);
  if (at == rows.values.size()) return rows;
  if (std::isnan(rows.values[at])) {
    return Fail(
        Code::kInvalidArgument,
        "the values for the repeated key {} of table '{}' add up to more than {:.0f}, beyond "
        "which a float32 does not count exactly; spread the count over several keys",
        rows.keys[at / width], shape.name, kCountExactMax);
  }
  return Fail(Code::kInvalidArgument,
              "the values for the repeated key {} of table '{}' add up to more than a float holds",
              rows.keys[at / width], shape.name);
}

}  // namespace cr::worker
