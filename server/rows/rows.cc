#include "server/rows/rows.h"

#include <xxhash.h>

#include <algorithm>
#include <cmath>

#include "core/base/floats.h"
#include "server/rows/sparse_image.h"
#include "server/rows/stores.h"

namespace cr::server {

std::unique_ptr<Rows> Rows::Create(const TableSpec& spec, Ring ring, ArcId arc) {
  const std::optional<KeyRange> dense_keys = ring.DenseKeys(arc, spec.dense_size);
  if (spec.dtype != Precision::kFp32) return CreateNarrowRows(spec, dense_keys);
  if (spec.dense()) return CreateDenseRows(spec, dense_keys, Initializer(spec));
  return CreateSparseRows(spec, Initializer(spec));
}

void Rows::Unpack(const float* stored_row, float* row) const { CopyRow(stored_row, width(), row); }

std::vector<Key> Rows::KeysIn(std::span<const std::byte> image) {
  ByteReader reader(image);
  const auto header = reader.Get<ImageHeader>();
  if (const std::optional<SparseImage> sparse = SparseImage::Parse(image, header.width)) {
    return {sparse->keys.begin(), sparse->keys.end()};
  }
  std::vector<Key> keys;
  for (const Run run : reader.GetArray<Run>(header.count)) {
    for (std::size_t i = 0; i < run.rows(); ++i) keys.push_back(run.first() + i);
  }
  return keys;
}

void CopyFinite(const float* from, std::size_t floats, float* to) {
  CopyRow(from, floats, to);
  if (floats == 1 ? std::isfinite(*to) : FindNotFinite({to, floats}) == floats) return;
  std::replace_if(
      to, to + floats, [](float value) { return !std::isfinite(value); }, 0.0F);
}

std::uint64_t RowDigest(std::span<const std::byte> entry) {
  return XXH3_64bits(entry.data(), entry.size());
}

}  // namespace cr::server
