#include "worker/slicing/slices.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <deque>
#include <limits>
#include <map>
#include <numeric>
#include <random>
#include <set>

#include "worker/api/scan_merger.h"

namespace cr::worker {
namespace {

using Rows = std::map<Key, std::vector<float>>;

// Three servers lead the arcs in turn.
ClusterMap MapOf(std::uint32_t arcs) {
  ClusterMap map;
  map.root.settings.arcs = arcs;
  for (const std::uint32_t id : {1, 2, 3}) map.servers[ServerId{id}] = {};
  for (std::uint32_t arc = 0; arc < arcs; ++arc) {
    map.chains.push_back({Epoch{1}, {{ServerId{arc % 3 + 1}}}});
  }
  return map;
}

// A random request, and the rows that it amounts to.
struct Case {
  explicit Case(std::uint64_t seed)
      : random(seed),
        shape({.name = "t",
               .dim = Below(3) + 1,
               .dense_size = Below(2) * (Below(300) + 1),
               .updater = {Below(4) == 0 ? "assign" : "sum"}}),
        layout(MapOf(1 << Below(11)), 4 + Below(200)) {
    const auto size = static_cast<std::uint32_t>(shape.dense() ? shape.dense_size : 300);
    list.resize(Below(2) == 0 ? Below(4) + 1 : Below(400) + 1);
    for (Key& key : list) key = shape.dense() ? Below(size) : kKeyMax - Below(size);
    const std::uint32_t first = Below(size);
    keys = Below(3) == 0 ? Keys::Consecutive(first, Below(size - first) + 1) : Keys::List(list);
    for (std::size_t i = 0; i < keys.count * shape.dim; ++i) {
      values.push_back(static_cast<float>(Below(100)));
      std::vector<float>& row = expected[keys[i / shape.dim]];
      row.resize(shape.dim);
      row[i % shape.dim] = values[i] + (shape.last_wins ? 0 : row[i % shape.dim]);
    }
  }

  std::uint32_t Below(std::uint32_t end) { return random() % end; }

  // Reads a slice as a server would, and checks that it keeps the rules.
  Keys KeysOf(const Slice& slice) const {
    const Keys read = slice.KeysIn();
    EXPECT_EQ(read.count, slice.rows);
    EXPECT_TRUE(!slice.consecutive || shape.dense());
    const std::size_t row_bytes = (slice.consecutive ? 0 : sizeof(Key)) + shape.dim * sizeof(float);
    EXPECT_TRUE(slice.rows == 1 || slice.rows * row_bytes <= layout.slice_bytes_max);
    for (std::size_t i = 0; i < read.count; ++i) {
      EXPECT_EQ(slice.arc, shape.dense() ? layout.ring.ArcOfDense(read[i], shape.dense_size)
                                         : layout.ring.ArcOfSparse(read[i]));
    }
    return read;
  }

  Rows RowsOf(const WriteBatch& batch) const {
    Rows rows;
    for (const Slice& slice : batch.slices) {
      ByteReader reader(slice.values.span());
      const Keys read = KeysOf(slice);
      const float* row = reader.GetArray<float>(slice.rows, shape.dim).data();
      EXPECT_TRUE(reader.done());
      for (std::size_t i = 0; i < read.count; ++i, row += shape.dim) {
        EXPECT_TRUE(rows.try_emplace(read[i], row, row + shape.dim).second) << "a repeated key";
      }
    }
    return rows;
  }

  std::mt19937_64 random;
  Shape shape;
  Layout layout;
  std::vector<Key> list;
  Keys keys;
  std::vector<float> values;
  Rows expected;
};

TEST(Slices, AWriteHoldsEachKeyOnceOnItsArc) {
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    const Case c(seed);
    EXPECT_EQ(c.RowsOf(*CutWrite(c.shape, c.layout, WriteKind::kUpdate, c.keys, c.values)),
              c.expected);
  }
}

std::vector<std::pair<ArcId, std::string>> Flatten(const WriteBatch& batch) {
  std::vector<std::pair<ArcId, std::string>> slices;
  slices.reserve(batch.slices.size());
  for (const Slice& slice : batch.slices) {
    slices.emplace_back(slice.arc, std::string(slice.keys.text()).append(slice.values.text()));
  }
  return slices;
}

TEST(Slices, AWriteIsTheSameAfterAnyRead) {
  for (std::uint64_t seed = 0; seed < 400; ++seed) {
    SCOPED_TRACE(seed);
    Case c(seed);
    std::vector<Key> keys(300);
    for (std::size_t i = 0; i < keys.size(); ++i) {
      keys[i] = c.shape.dense() ? i % c.shape.dense_size : c.random();
    }
    std::shuffle(keys.begin(), keys.end(), c.random);
    if (c.Below(3) == 0) keys[c.Below(300)] = keys[c.Below(300)];
    std::vector<float> values(keys.size() * c.shape.dim);
    std::iota(values.begin(), values.end(), 0.0F);
    const auto write = [&] {
      return CutWrite(c.shape, c.layout, WriteKind::kUpdate, Keys::List(keys), values);
    };
    const auto expected = Flatten(*write());

    // The same keys, or all but two, and in the same layout or in another.
    std::vector<Key> read = keys;
    if (c.Below(4) == 0) std::swap(read[c.Below(300)], read[c.Below(300)]);
    ClusterMap other = MapOf(c.Below(2) == 0 ? c.layout.ring.arcs() : 8);
    other.chains[0].members[0].server = ServerId{3};
    ASSERT_TRUE(
        CutRead(c.shape, c.Below(3) == 0 ? Layout(other, 64) : c.layout, Keys::List(read)).ok());
    EXPECT_EQ(Flatten(*write()), expected);

    ASSERT_TRUE(CutRead(c.shape, c.layout, Keys::List(keys)).ok());
    values[c.Below(300)] = std::numeric_limits<float>::infinity();
    EXPECT_EQ(write().status().code(), Code::kInvalidArgument);
  }
}

TEST(Slices, AReadFindsItsWayBackToTheCallersOrder) {
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    const Case c(seed);
    const ReadPlan plan = *CutRead(c.shape, c.layout, c.keys);
    EXPECT_EQ(plan.range, (KeyRange{c.expected.begin()->first, c.expected.rbegin()->first}));
    std::set<std::size_t> filled;
    for (const Slice& slice : plan.slices) {
      const Keys read = c.KeysOf(slice);
      for (std::size_t i = 0; i < read.count; ++i) {
        const std::size_t index = slice.consecutive
                                      ? slice.offset + i
                                      : plan.partition->order()[slice.cut->first_row + i];
        EXPECT_EQ(c.keys[index], read[i]);
        EXPECT_TRUE(slice.range.first <= read[i] && read[i] <= slice.range.last);
        filled.insert(index);
      }
    }
    EXPECT_EQ(filled.size(), c.keys.count);
  }
}

TEST(Slices, HeldRowsSplitByRangeAndAddUpAgain) {
  for (std::uint64_t seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    Case c(seed);
    c.shape.sequential = true;
    const HeldRows whole = CutWrite(c.shape, c.layout, WriteKind::kUpdate, c.keys, c.values)->held;
    EXPECT_EQ(c.RowsOf(*CutHeld(c.shape, c.layout, {&whole, 1})), c.expected);

    HeldRows high = whole;
    const Key middle = c.keys[c.keys.count / 2];
    const HeldRows low = TakeRange(c.shape, high, {0, middle});
    EXPECT_EQ(low.range.last, middle);
    std::vector<HeldRows> pushes{low, whole};
    if (high.count > 0) pushes.push_back(high);
    for (auto& [key, row] : c.expected) {
      for (float& value : row) value *= c.shape.last_wins ? 1 : 2;
    }
    EXPECT_EQ(c.RowsOf(*CutHeld(c.shape, c.layout, pushes)), c.expected);
  }
}

TEST(Slices, ThoseForOneServerAreOnePieceOfMemory) {
  const Shape shape({.name = "t"});
  const WriteBatch batch = *CutWrite(shape, Layout(MapOf(64), kMiB), WriteKind::kUpdate,
                                     Keys::Consecutive(0, 10000), std::vector<float>(10000));
  ASSERT_EQ(batch.slices.size(), 64);
  for (const auto array : {&Slice::keys, &Slice::values}) {
    std::map<std::uint32_t, Bytes> pieces;
    for (const Slice& slice : batch.slices) {
      const auto [piece, fresh] = pieces.try_emplace(Raw(slice.arc) % 3, slice.*array);
      EXPECT_TRUE(fresh || piece->second.Absorb(slice.*array));
    }
  }
}

TEST(Slices, AWriteToManyTablesHoldsWhatSeparateWritesWould) {
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    std::deque<Case> cases;
    std::vector<RequestPart> parts;
    std::vector<Rows> expected;
    for (std::uint64_t next = 100 * seed; parts.size() < seed % 5 + 2; ++next) {
      const Case& c = cases.emplace_back(next);
      if (c.shape.dense() || c.keys.consecutive()) continue;
      const bool empty = next % 7 == 0;
      parts.push_back(empty ? RequestPart{&c.shape} : RequestPart{&c.shape, c.list, c.values});
      expected.push_back(empty ? Rows() : c.expected);
    }
    const Layout& layout = cases[0].layout;
    if (seed % 2 == 0) CutReads(layout, parts);
    const WriteBatch batch = *CutUpdates(layout, parts);
    std::vector<Rows> rows(parts.size());
    for (const Slice& slice : batch.slices) {
      EXPECT_TRUE(slice.rows == 1 || slice.bytes() <= Padded(layout.slice_bytes_max));
      const Key* key = slice.keys.As<Key>().data();
      const float* row = slice.values.As<float>().data();
      for (const worker::Run& run : batch.partition->RunsOf(*slice.cut)) {
        const std::uint32_t dim = parts[run.part].shape->dim;
        for (std::uint32_t i = 0; i < run.rows; ++i, ++key, row += dim) {
          EXPECT_EQ(layout.ring.ArcOfSparse(*key), slice.arc);
          EXPECT_TRUE(rows[run.part].try_emplace(*key, row, row + dim).second) << "a repeated key";
        }
      }
    }
    EXPECT_EQ(rows, expected);
  }
}

TEST(Slices, LentValuesAreNotCopied) {
  const Shape shape({.name = "t", .dense_size = 999});
  const Bytes values = Bytes::Copy(std::string(999 * sizeof(float), '\0'));
  const WriteBatch batch =
      *CutLent(shape, Layout(MapOf(8), 100), Keys::Consecutive(0, 999), values);
  Bytes joined = values.Slice(0, 0);
  for (const Slice& slice : batch.slices) EXPECT_TRUE(joined.Absorb(slice.values));
  EXPECT_EQ(joined.size(), values.size());
}

TEST(ScanMerger, GivesARangeInKeyOrderFromSmallPages) {
  for (std::uint64_t seed = 0; seed < 50; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    const Ring ring(1 << random() % 5);
    std::set<Key> stored{0, kKeyMax};
    for (int i = 0; i < 200; ++i) stored.insert(random() % 1000);
    const KeyRange range =
        seed % 2 == 0 ? kAllKeys : KeyRange{random() % 500, 500 + random() % 500};
    ScanMerger merger(ring.arcs(), 1, range, random() % 2000);

    std::map<ArcId, KeyRange> asked;
    std::vector<Key> keys;
    std::vector<float> values;
    while (!merger.finished()) {
      for (const auto& want : merger.TakeWanted()) {
        ASSERT_TRUE(asked.emplace(want.arc, want.range).second);
      }
      if (const std::optional<ArcId> arc = merger.awaited()) {
        const KeyRange wanted = asked.extract(*arc).mapped();
        std::vector<Key> page;
        for (const Key key : stored) {
          if (ring.ArcOfSparse(key) != *arc || key < wanted.first || key > wanted.last) continue;
          if (page.size() < merger.page_rows()) page.push_back(key);
        }
        ByteWriter writer;
        writer.PutArray<Key>(page);
        writer.PutArray<float>(std::vector<float>(page.begin(), page.end()));
        merger.Supply(static_cast<std::uint32_t>(page.size()), writer.Finish());
      }
      merger.Fill(keys.size() + 7, keys, values);
    }
    EXPECT_EQ(keys, std::vector(stored.lower_bound(range.first), stored.upper_bound(range.last)));
    EXPECT_EQ(values, std::vector<float>(keys.begin(), keys.end()));
  }
}

}  // namespace
}  // namespace cr::worker
