#include "server/rows/rows.h"

#include <xxhash.h>

#include <utility>

#include "server/rows/stores.h"

namespace cr::server {

std::unique_ptr<Rows> Rows::Create(const TableSpec& spec, Ring ring, ArcId arc) {
  if (spec.dense()) return CreateDenseRows(spec, ring.DenseKeys(arc, spec.dense_size));
  if (std::unique_ptr<Rows> packed = CreatePackedRows(spec))
    return DeferApplying(std::move(packed));
  return CreateSparseRows(spec);
}

std::vector<Key> Rows::KeysIn(std::span<const std::byte> image) {
  ByteReader reader(image);
  const auto header = reader.Get<ImageHeader>();
  reader.GetArray<Key>(header.erased);
  std::vector<Key> keys;
  if (header.layout == ImageHeader::Layout::kSparse) {
    const std::span<const Key> listed = reader.GetArray<Key>(header.count);
    keys.assign(listed.begin(), listed.end());
    return keys;
  }
  for (const Run run : reader.GetArray<Run>(header.count)) {
    for (std::size_t i = 0; i < run.rows(); ++i) keys.push_back(run.first() + i);
  }
  return keys;
}

void FindRows(std::span<const RowSearch> runs, RowNumber* numbers, const void** addresses) {
  for (const RowSearch& run : runs) {
    if (!run.numbered) std::fill_n(numbers, run.keys.size(), kNoRow);
    numbers += run.keys.size();
    addresses = std::fill_n(addresses, run.keys.size(), nullptr);
  }
  std::fill_n(addresses, kHintsAhead, nullptr);
}

std::uint64_t RowDigest(std::span<const std::byte> slot) {
  return XXH3_64bits(slot.data(), slot.size());
}

}  // namespace cr::server
