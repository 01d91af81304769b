#pragma once

// What the tests of rows share.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <limits>
#include <numeric>
#include <vector>

#include "core/base/limits.h"
#include "server/rows/rows.h"

namespace cr::server {

using ::testing::Each;
using ::testing::ElementsAre;
using Floats = std::vector<float>;
using KeyList = std::vector<Key>;

inline constexpr float kHuge = std::numeric_limits<float>::max();

inline TableSpec Spec(std::uint32_t dim, std::uint64_t dense_size = 0, UpdaterSpec updater = {},
                      InitializerSpec initializer = {}) {
  TableSpec spec{"t", dim, dense_size, std::move(updater), initializer, 7};
  CR_CHECK(Normalize(spec).ok());
  return spec;
}

inline std::unique_ptr<Rows> Create(const TableSpec& spec) {
  return Rows::Create(spec, Ring(1), ArcId{});
}

inline Floats Pull(const Rows& rows, Keys keys, std::size_t dim) {
  Floats out(keys.count * dim);
  rows.Pull(keys, out.data());
  return out;
}

inline Bytes Take(Rows& rows, Tracker tracker = Tracker::kDelta) {
  ByteWriter out;
  rows.TakeChanges(tracker, out);
  return out.Finish();
}

inline void Apply(Rows& rows, const Bytes& image) {
  ASSERT_TRUE(rows.Valid(image.span()));
  rows.Apply(image.span());
}

inline bool CopyPage(const Rows& from, Rows::Cursor& cursor, std::size_t bytes_max, Rows& to) {
  ByteWriter out;
  const bool more = from.NextPage(cursor, bytes_max, out);
  EXPECT_EQ(more, out.size() != 0);
  if (more) Apply(to, out.Finish());
  return more;
}

inline KeyList Sequence(Key first, std::size_t count) {
  KeyList keys(count);
  std::iota(keys.begin(), keys.end(), first);
  return keys;
}

inline std::vector<std::uint32_t> Words(const Bytes& bytes) {
  const auto words = ByteReader(bytes.span()).GetArray<std::uint32_t>(bytes.size() / 4);
  return {words.begin(), words.end()};
}

}  // namespace cr::server
