#include "worker/routing/residuals.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "core/base/check.h"

namespace cr::worker {
namespace {

constexpr std::uint32_t kDensePageFloats = 64;
// Of a page's entry, when the map has just grown.
constexpr std::size_t kEntryBytes = 40;

}  // namespace

Residuals::Residuals(std::uint32_t dim, bool dense, std::size_t bytes_max)
    : dim_(dim),
      page_shift_(dense && dim < kDensePageFloats
                      ? std::countr_zero(std::bit_floor(kDensePageFloats / dim))
                      : 0),
      page_floats_(dim_ << page_shift_),
      pages_max_(bytes_max / 2 / (kEntryBytes + page_floats_ * sizeof(float))) {}

float* Residuals::FindIn(Generation& generation, Key key) const {
  const Key page = key >> page_shift_;
  const auto found = generation.pages.find(page);
  if (found == generation.pages.end()) return nullptr;
  return &generation.values[found->second + (key - (page << page_shift_)) * dim_];
}

float* Residuals::Find(Key key) {
  float* const row = FindIn(young_, key);
  return row != nullptr ? row : FindIn(old_, key);
}

float* Residuals::At(Key key) {
  if (float* const row = FindIn(young_, key)) return row;
  CR_CHECK(has_capacity());
  const Key page = key >> page_shift_;
  const float* const before = FindIn(old_, page << page_shift_);
  Generation dropped;  // Keeps `before` alive.
  if (young_.pages.size() == pages_max_) dropped = std::exchange(old_, std::exchange(young_, {}));

  std::vector<float>& values = young_.values;
  const std::size_t start = values.size();
  if (start == values.capacity()) {
    values.reserve(std::clamp(2 * start, page_floats_, pages_max_ * page_floats_));
  }
  values.resize(start + page_floats_);
  if (before != nullptr) std::copy_n(before, page_floats_, &values[start]);
  young_.pages.emplace(page, start);
  return &values[start + (key - (page << page_shift_)) * dim_];
}

std::size_t Residuals::bytes() const {
  const std::size_t slot_bytes = 1 + sizeof(decltype(young_.pages)::value_type);
  return (young_.pages.capacity() + old_.pages.capacity()) * slot_bytes +
         (young_.values.capacity() + old_.values.capacity()) * sizeof(float);
}

}  // namespace cr::worker
