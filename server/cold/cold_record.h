#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include "core/base/bytes.h"
#include "core/base/floats.h"
#include "server/rows/export_marks.h"

namespace cr::server {

// A cold row, as it is sent and stored: the floats of its stored row; then its export mark, unless
// it has neither a mark nor a stamp; and then its stamp, if it has one.
struct ColdRecord {
  static constexpr std::size_t kStampFloats = 3;

  static bool SizeFits(std::size_t floats, std::size_t width) {
    return floats == width || floats == width + 1 || floats == width + 1 + kStampFloats;
  }

  const float* row() const { return floats.data(); }
  ExportMark mark() const {
    if (floats.size() == width || !(floats[width] > 0)) return 0;
    return static_cast<ExportMark>(std::min<float>(floats[width], kExportMarks));
  }
  // Returns null if the record has no stamp.
  const float* stamp() const { return floats.size() > width + 1 ? &floats[width + 1] : nullptr; }

  std::span<const float> floats;
  std::size_t width = 0;  // Of the stored row.
};

// A block lists changes to the cold records of one shard, in order. It is a 64-bit count of the
// floats that follow, and then entries: a key in two floats' places, a 32-bit size in a third, and
// a record of that size. Size 0 erases the key's record.
class BlockWriter {
 public:
  static constexpr std::size_t kEntryFloats = 3;

  // Returns the place for the record, which is valid until the next call.
  float* Add(Key key, std::size_t floats) {
    const std::size_t at = floats_.size();
    floats_.resize(at + kEntryFloats + floats);
    const auto size = static_cast<std::uint32_t>(floats);
    std::memcpy(&floats_[at], &key, sizeof(key));
    std::memcpy(&floats_[at + 2], &size, sizeof(size));
    return floats_.data() + at + kEntryFloats;
  }
  void Add(Key key, std::span<const float> record) {
    std::ranges::copy(record, Add(key, record.size()));
  }
  void Reserve(std::size_t records, std::size_t floats_each) {
    floats_.reserve(records * (kEntryFloats + floats_each));
  }

  bool empty() const { return floats_.empty(); }
  Bytes Finish() const {
    ByteWriter out(sizeof(std::uint64_t) + Padded(floats_.size() * sizeof(float)));
    out.Put(std::uint64_t{floats_.size()});
    out.PutArray<float>(floats_);
    return out.Finish();
  }

 private:
  std::vector<float> floats_;
};

// Calls `visit(key, record's floats)` for each entry. Returns false at the first flaw of layout.
template <typename Visit>
bool VisitBlock(std::span<const std::byte> block, Visit visit) {
  ByteReader in(block);
  std::span<const float> left = in.GetArray<float>(in.Get<std::uint64_t>());
  while (left.size() >= BlockWriter::kEntryFloats) {
    Key key = 0;
    std::uint32_t size = 0;
    std::memcpy(&key, left.data(), sizeof(key));
    std::memcpy(&size, &left[2], sizeof(size));
    left = left.subspan(BlockWriter::kEntryFloats);
    if (size > left.size()) return false;
    visit(key, left.first(size));
    left = left.subspan(size);
  }
  return in.done() && left.empty();
}

inline std::vector<Key> KeysInBlock(std::span<const std::byte> block) {
  std::vector<Key> keys;
  VisitBlock(block, [&](Key key, std::span<const float>) { keys.push_back(key); });
  return keys;
}

// Whether a block from a peer or a disk fits a table whose stored rows have `width` floats.
inline bool ValidBlock(std::span<const std::byte> block, std::size_t width) {
  bool sound = true;
  const auto check = [&](Key, std::span<const float> floats) {
    sound = sound && (floats.empty() || (ColdRecord::SizeFits(floats.size(), width) &&
                                         FindNotFinite(floats) == floats.size()));
  };
  return VisitBlock(block, check) && sound;
}

}  // namespace cr::server
