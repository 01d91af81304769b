#include <algorithm>
#include <array>
#include <bit>
#include <vector>

#include "core/base/floats.h"
#include "server/rows/sparse_rows.h"
#include "server/rows/version1_image.h"

namespace cr::server {
namespace {

// A list of numbers that is longer than this is not kept for the next image.
constexpr std::size_t kKeptNumbersMax = 1 << 16;
constexpr std::size_t kKeptRunsMax = 16;

void Append(RowNumber number, std::vector<NumberRun>& runs) {
  if (runs.empty() || runs.back().end() != number) runs.push_back({number, 0});
  ++runs.back().count;
}

bool AllFinite(std::span<const float> floats) { return FindNotFinite(floats) == floats.size(); }

}  // namespace

void SparseRows::Changes::MergeRekeyed() {
  std::ranges::sort(rekeyed, {}, &NumberRun::first);
  std::size_t kept = 0;
  for (const NumberRun run : rekeyed) {
    if (kept == 0 || rekeyed[kept - 1].end() < run.first) {
      rekeyed[kept++] = run;
    } else {
      NumberRun& last = rekeyed[kept - 1];
      last.count = std::max(last.end(), run.end()) - last.first;
    }
  }
  rekeyed.resize(kept);
}

void SparseRows::Track(Tracker tracker, bool on) {
  if (std::exchange(tracking_[Raw(tracker)], on) == on) return;
  changes_[Raw(tracker)] = {};
}

bool SparseRows::HasChanges(Tracker tracker) const {
  const Changes& changes = changes_[Raw(tracker)];
  return !changes.changed.empty() || !changes.rekeyed.empty();
}

void SparseRows::TakeChanges(Tracker tracker, ByteWriter& out) {
  Changes& changes = changes_[Raw(tracker)];
  std::vector<RowNumber> erased;
  std::vector<NumberRun> made;
  if (!changes.rekeyed.empty()) {
    changes.MergeRekeyed();
    for (const NumberRun run : changes.rekeyed) {
      for (RowNumber number = run.first; number < run.end(); ++number) {
        if (pages_.Holds(number)) {
          Append(number, made);
        } else {
          erased.push_back(number);
        }
      }
    }
  }
  thread_local std::vector<RowNumber> scratch;
  std::vector<RowNumber>& changed = scratch;
  changes.changed.Take(changes.rekeyed, pages_.end(), changed);
  changes.rekeyed.clear();
  if (changes.rekeyed.capacity() > kKeptRunsMax) changes.rekeyed.shrink_to_fit();
  WriteImage(changed, erased, made, out);
  unsaved_.Add(changed);
  if (changed.size() > kKeptNumbersMax) changed = std::vector<RowNumber>();
}

// The cursor counts numbers, and a row keeps its number, so a pass misses no row that stays.
bool SparseRows::NextPage(Cursor& cursor, std::size_t bytes_max, ByteWriter& out) const {
  if (cursor.next == 0) cursor.end = pages_.end();
  const auto end = static_cast<RowNumber>(std::min<std::uint64_t>(cursor.end, pages_.end()));
  std::vector<NumberRun> made;
  RowNumber next = pages_.NextHeld(static_cast<RowNumber>(cursor.next));
  for (std::size_t bytes = 0;
       next < end && (bytes == 0 || bytes + pages_.entry_bytes() <= bytes_max);
       next = pages_.NextHeld(next + 1)) {
    const std::size_t runs = made.size();
    Append(next, made);
    bytes += pages_.entry_bytes() + (made.size() - runs) * sizeof(NumberRun);
  }
  if (made.empty()) return false;
  cursor.next = next;
  WriteImage({}, {}, made, out);
  return true;
}

bool SparseRows::NextUnsavedPage(Cursor& cursor, std::size_t bytes_max, ByteWriter& out) {
  if (cursor.next == 0) cursor.end = pages_.end();
  std::vector<RowNumber> erased;
  std::vector<NumberRun> made;
  for (std::size_t bytes = 0; cursor.next < cursor.end && bytes < bytes_max;) {
    const RowNumber first = unsaved_.TakeNext(cursor.next);
    cursor.next = first + unsaved_.block_rows();
    for (RowNumber n = first; n < std::min<std::uint64_t>(cursor.next, pages_.end()); ++n) {
      pages_.Holds(n) ? Append(n, made) : erased.push_back(n);
      bytes += pages_.Holds(n) ? pages_.entry_bytes() : sizeof(n);
    }
  }
  if (made.empty() && erased.empty()) return false;
  WriteImage({}, erased, made, out);
  return true;
}

template <typename Visit>
bool SparseRows::ForNumbers(std::span<const RowNumber> numbers, Visit visit) const {
  constexpr std::size_t kBurst = 256;
  const RowPrefetcher prefetcher = row_prefetcher_;
  std::array<const void*, kBurst> entries;
  bool all_held = true;
  for (std::size_t first = 0; first < numbers.size(); first += kBurst) {
    const std::size_t count = std::min(kBurst, numbers.size() - first);
    for (std::size_t i = 0; i < count; ++i) {
      entries[i] = pages_.Holds(numbers[first + i]) ? pages_.At(numbers[first + i]) : nullptr;
    }
    PrefetchBurst({entries.data(), count});
    for (std::size_t i = 0; i < count; ++i) {
      const std::size_t ahead = i + prefetcher.rows_ahead();
      if (ahead < count && entries[ahead] != nullptr) prefetcher.FetchRest(entries[ahead]);
      if (entries[i] == nullptr) [[unlikely]] {
        all_held = false;
        continue;
      }
      visit(first + i, RowPages::RowAt(static_cast<std::byte*>(const_cast<void*>(entries[i]))));
    }
  }
  return all_held;
}

void SparseRows::WriteImage(std::span<const RowNumber> changed, std::span<const RowNumber> erased,
                            std::span<const NumberRun> made, ByteWriter& out) const {
  const auto count = [](auto items) { return static_cast<std::uint32_t>(items.size()); };
  out.Put(SparseImage::Header{ImageHeader::Layout::kSparseByNumber, width_, count(changed),
                              count(erased), count(made), pages_.end()});
  out.PutArray(changed);
  out.PutArray(erased);
  out.PutArray(made);
  std::size_t made_rows = 0;
  for (const NumberRun run : made) made_rows += run.count;
  const std::size_t width = width_;
  const std::size_t floats = (made_rows + changed.size()) * width;
  std::byte* start = out.Extend<std::byte>(made_rows * sizeof(Key) + floats * sizeof(float)).data();
  auto* key = reinterpret_cast<Key*>(start);
  auto* row = reinterpret_cast<float*>(key + made_rows);

  for (const NumberRun run : made) {
    for (RowNumber number = run.first; number < run.end(); ++number, row += width) {
      std::byte* entry = pages_.At(number);
      *key++ = RowPages::KeyAt(entry);
      CopyRow(RowPages::RowAt(entry), width, row);
    }
  }
  ForNumbers(changed, [row, width](std::size_t i, const float* held) {
    CopyRow(held, width, row + i * width);
  });

  if (!marks_.any()) return;
  ExportMark* mark = out.Extend<ExportMark>(made_rows + changed.size()).data();
  for (const NumberRun run : made) {
    for (RowNumber number = run.first; number < run.end(); ++number) *mark++ = marks_.At(number);
  }
  for (const RowNumber number : changed) *mark++ = marks_.At(number);
}

std::size_t SparseRows::LocateChanged(std::span<const std::byte> bytes,
                                      std::span<const void*> addresses) const {
  ByteReader reader(bytes);
  const auto header = reader.Get<SparseImage::Header>();
  if (header.layout != ImageHeader::Layout::kSparseByNumber) return 0;
  std::size_t count = 0;
  for (const RowNumber number : reader.GetArray<RowNumber>(header.changed)) {
    if (count + 2 > addresses.size()) break;
    if (!pages_.Holds(number)) continue;
    const std::byte* entry = pages_.At(number);
    addresses[count++] = entry;
    addresses[count++] = entry + pages_.entry_bytes() - 1;
  }
  return count;
}

std::vector<Key> SparseRows::KeysChangedBy(std::span<const std::byte> bytes) const {
  // An image of version 1 comes only from the disk, when nobody reads yet.
  const SparseImage image = SparseImage::Parse(bytes, width_).value_or(SparseImage{});
  std::vector<Key> keys;
  keys.reserve(image.keys.size() + image.erased.size() + image.changed.size());
  keys.assign(image.keys.begin(), image.keys.end());
  const auto add = [&](RowNumber number) {
    if (pages_.Holds(number)) keys.push_back(RowPages::KeyAt(pages_.At(number)));
  };
  for (const RowNumber number : image.erased) add(number);
  for (const RowNumber number : image.changed) add(number);
  // A row that is made replaces the one that has its number.
  for (const NumberRun run : image.made) {
    for (RowNumber number = run.first; number < run.end(); ++number) add(number);
  }
  return keys;
}

bool SparseRows::Valid(std::span<const std::byte> bytes) const {
  const std::optional<SparseImage> image = SparseImage::Parse(bytes, width_);
  if (!image) {
    const std::optional<Version1Image> old = Version1Image::Parse(bytes, width_);
    return old && AllFinite(old->rows);
  }
  return image->end <= pages_.numbers_max() && AllFinite(image->rows);
}

void SparseRows::Apply(std::span<const std::byte> bytes) {
  const std::optional<SparseImage> image = SparseImage::Parse(bytes, width_);
  if (!image) {
    const std::optional<Version1Image> old = Version1Image::Parse(bytes, width_);
    CR_CHECK(old.has_value());
    Erase(old->erased, Writer::kImage);
    Put(old->keys, old->rows.data(), Writer::kImage);
    return;
  }
  for (const RowNumber number : image->erased) {
    if (pages_.Holds(number)) Remove(number, Writer::kImage);
  }
  if (!image->made.empty()) ApplyMade(*image);
  ApplyChanged(*image);
  if (marks_.any() || !image->marks.empty()) ApplyMarks(*image);
  if (!image->erased.empty()) index_.EndRemovals(pages_);
}

void SparseRows::ApplyMarks(const SparseImage& image) {
  std::size_t i = 0;
  const auto set = [&](RowNumber number) {
    if (pages_.Holds(number)) marks_.Set(number, image.marks.empty() ? 0 : image.marks[i]);
    ++i;
  };
  for (const NumberRun run : image.made) {
    for (RowNumber number = run.first; number < run.end(); ++number) set(number);
  }
  for (const RowNumber number : image.changed) set(number);
}

void SparseRows::ApplyMade(const SparseImage& image) {
  constexpr std::size_t kKeysAhead = 16;
  const std::span<const Key> keys = image.keys;
  for (const Key key : keys.first(std::min(kKeysAhead, keys.size()))) index_.Prefetch(key);
  std::size_t i = 0;
  for (const NumberRun run : image.made) {
    for (RowNumber number = run.first; number < run.end(); ++number, ++i) {
      if (i + kKeysAhead < keys.size()) index_.Prefetch(keys[i + kKeysAhead]);
      if (pages_.Holds(number)) Remove(number, Writer::kImage);
      // A log that is replayed over newer pages can make a key that they hold at another number.
      // A later image then makes it there again, so one key never needs two rows.
      const RowNumber other = index_.Find(pages_, keys[i]);
      if (other != kNoRow) Remove(other, Writer::kImage);
      CopyRow(&image.rows[i * width_], width_, Add(number, keys[i], Writer::kImage, image.end));
    }
  }
  index_.EndBatch(pages_);
}

void SparseRows::ApplyChanged(const SparseImage& image) {
  const std::span<const RowNumber> numbers = image.changed;
  const std::size_t width = width_;
  const float* const rows = image.rows.data() + image.keys.size() * width;
  const bool all_held = ForNumbers(numbers, [rows, width](std::size_t i, float* held) {
    CopyRow(rows + i * width, width, held);
  });
  unsaved_.Add(numbers);
  if (all_held) return NoteChanged(numbers, Writer::kImage);
  for (const RowNumber number : numbers) {
    if (pages_.Holds(number)) NoteChanged(number, Writer::kImage);
  }
}

std::uint64_t SparseRows::Digest() const {
  std::uint64_t sum = 0;
  for (RowNumber n = pages_.NextHeld(0); n < pages_.end(); n = pages_.NextHeld(n + 1)) {
    const std::array<std::uint64_t, 2> numbered{n, RowDigest({pages_.At(n), pages_.entry_bytes()})};
    sum += RowDigest(std::as_bytes(std::span(numbered)));
  }
  return sum;
}

}  // namespace cr::server
