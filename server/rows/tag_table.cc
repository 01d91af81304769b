#include "server/rows/tag_table.h"

#include <algorithm>
#include <cstring>

#include "core/base/check.h"

namespace cr::server {
namespace {

static_assert(sizeof(TagTable::Bucket) == kCacheLineBytes);

std::uint32_t MaskFor(std::uint64_t number) {
  return static_cast<std::uint32_t>(std::bit_ceil(number + 1) - 1);
}

}  // namespace

TagTable::TagTable(std::size_t buckets, std::uint64_t numbers_end)
    : buckets_(static_cast<std::uint32_t>(buckets)), number_mask_(MaskFor(numbers_end)) {
  pages_.reserve((buckets + kPageBuckets - 1) / kPageBuckets);
}

bool TagTable::AddPage() {
  if (const std::size_t done = pages_.size() * kPageBuckets; done < buckets_) {
    const Block& page =
        pages_.emplace_back(std::min(buckets_ - done, kPageBuckets) * sizeof(Bucket));
    std::memset(page.data(), 0, page.size());
  }
  return pages_.size() * kPageBuckets >= buckets_;
}

void TagTable::Remove(std::uint64_t hash, RowNumber number) {
  for (std::size_t index = Home(hash);; index = After(index)) {
    Bucket& here = bucket(index);
    for (std::uint32_t i = 0; i < here.size; ++i) {
      if ((here.entries[i] & number_mask_) != number) continue;
      here.entries[i] = here.entries[--here.size];
      return;
    }
    CR_CHECK(here.passed != 0);
    --here.passed;
  }
}

void TagTable::WidenNumbers(RowNumber number) {
  const std::uint32_t wider = MaskFor(number);
  const std::uint32_t kept = ~wider | number_mask_;
  for (std::size_t index = 0; index < buckets_; ++index) {
    for (std::uint32_t& entry : bucket(index).entries) entry &= kept;
  }
  number_mask_ = wider;
}

std::size_t TagTable::MemoryBytes() const {
  return buckets_ * sizeof(Bucket) + pages_.capacity() * sizeof(Block);
}

}  // namespace cr::server
