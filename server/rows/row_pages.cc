#include "server/rows/row_pages.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "core/base/check.h"

namespace cr::server {
namespace {

// The most that the entries of one table on one arc may span. It bounds the list of pages.
constexpr std::uint64_t kSpanBytesMax = std::uint64_t{1} << 40;
constexpr std::uint64_t kAllBits = ~std::uint64_t{0};

constexpr std::uint64_t Bit(std::size_t index) { return std::uint64_t{1} << (index % 64); }

}  // namespace

RowPages::RowPages(std::size_t row_floats)
    : entry_bytes_(static_cast<std::uint32_t>(sizeof(Key) + row_floats * sizeof(float))),
      numbers_max_(
          static_cast<RowNumber>(std::min<std::uint64_t>(kSpanBytesMax / entry_bytes_, kNoRow))),
      page_rows_(std::max<std::size_t>(kPageBytes / entry_bytes_, 1)) {}

RowNumber RowPages::SkipFree(RowNumber number) const {
  for (std::uint64_t next = number; next < end_;) {
    const std::uint64_t bits = held_[next / 64] >> (next % 64);
    if (bits != 0) return static_cast<RowNumber>(next + std::countr_zero(bits));
    const std::uint64_t page = page_rows_.Quotient(next);
    next = std::max((next | 63) + 1, pages_[page] == nullptr ? (page + 1) * page_rows_.value() : 0);
  }
  return end_;
}

RowNumber RowPages::LastHeldBefore(RowNumber number) const {
  for (std::uint64_t end = std::min(number, end_); end > 0;) {
    const std::uint64_t last = end - 1;
    const std::uint64_t bits = held_[last / 64] << (63 - last % 64);
    if (bits != 0) return static_cast<RowNumber>(last - std::countl_zero(bits));
    const std::uint64_t page = page_rows_.Quotient(last);
    end = std::min(last / 64 * 64, pages_[page] == nullptr ? page * page_rows_.value() : last);
  }
  return kNoRow;
}

RowNumber RowPages::LeastFree() {
  if (size_ == end_) return end_;
  while (full_[full_words_] == kAllBits) ++full_words_;
  const std::size_t word = full_words_ * 64 + std::countr_one(full_[full_words_]);
  return static_cast<RowNumber>(word * 64 + std::countr_one(held_[word]));
}

float* RowPages::Add(RowNumber number, Key key) {
  CR_CHECK(number < numbers_max_);
  const std::size_t page = page_rows_.Quotient(number);
  MakeRoomFor(number, page);
  ++page_sizes_[page];
  end_ = std::max(end_, number + 1);
  ++size_;
  const std::size_t word = number / 64;
  held_[word] |= Bit(number);
  if (held_[word] == kAllBits) full_[word / 64] |= Bit(word);
  std::byte* entry = At(number);
  std::memcpy(entry, &key, sizeof(key));
  return RowAt(entry);
}

void RowPages::Remove(RowNumber number) {
  const std::size_t word = number / 64;
  held_[word] &= ~Bit(number);
  full_[word / 64] &= ~Bit(word);
  full_words_ = std::min(full_words_, word / 64);
  --size_;
  const std::size_t page = page_rows_.Quotient(number);
  if (--page_sizes_[page] > 0) return;
  pages_[page] = nullptr;
  if (page == 0) first_page_ = {};
  later_pages_.erase(page);
}

void RowPages::MakeRoomFor(RowNumber number, std::size_t page) {
  pages_.Cover(page + 1);
  page_sizes_.Cover(page + 1);
  held_.Cover(number / 64 + 1);
  full_.Cover(number / 64 / 64 + 1);
  if (page == 0) {
    if (std::size_t{number} * entry_bytes_ >= first_page_.size()) {
      GrowFirstPage(std::min<std::size_t>(2 * number + 1, page_rows_.value()));
    }
  } else if (pages_[page] == nullptr) {
    pages_[page] = (later_pages_[page] = Block(page_rows_.value() * entry_bytes_)).data();
  }
}

void RowPages::GrowFirstPage(std::size_t rows) {
  Block larger(rows * entry_bytes_);
  std::copy_n(first_page_.data(), first_page_.size(), larger.data());
  first_page_ = std::move(larger);
  pages_[0] = first_page_.data();
}

std::size_t RowPages::MemoryBytes() const {
  constexpr std::size_t kMapNodeBytes = 64;
  return capacity() * entry_bytes_ + later_pages_.size() * kMapNodeBytes + pages_.MemoryBytes() +
         page_sizes_.MemoryBytes() + held_.MemoryBytes() + full_.MemoryBytes();
}

}  // namespace cr::server
