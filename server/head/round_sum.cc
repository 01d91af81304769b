#include "server/head/round_sum.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>

#include "core/base/counting.h"
#include "core/base/floats.h"
#include "core/map/weights.h"

namespace cr::server {
namespace {

void AddTo(float* __restrict sums, const float* __restrict values, std::size_t count) {
#pragma omp simd
  for (std::size_t i = 0; i < count; ++i) sums[i] += values[i];
}

// A sum of finite values can be infinite, or NaN for a lost count, and Rows::Update takes only
// finite values.
void UpdateWhereFinite(Keys keys, std::span<const float> sums, std::uint32_t dim, Rows& rows,
                       std::vector<Key>& overflowed) {
  for (std::size_t at = 0; at < keys.count;) {
    const std::size_t finite_rows = FindNotFinite(sums.subspan(at * dim)) / dim;
    if (finite_rows > 0) {
      const Keys part = keys.list.empty() ? Keys::Consecutive(keys.first + at, finite_rows)
                                          : Keys::List(keys.list.subspan(at, finite_rows));
      const std::vector<Key> skipped = rows.Update(part, sums.data() + at * dim);
      overflowed.insert(overflowed.end(), skipped.begin(), skipped.end());
    }
    at += finite_rows;
    if (at < keys.count) overflowed.push_back(keys[at]);
    ++at;
  }
}

// Whether every rank pushed the same runs of keys, as the ranks of a dense model do.
bool SameRuns(const Round& round) {
  const auto same = [](const Write& a, const Write& b) {
    return a.keys().list.empty() && b.keys().list.empty() && a.keys().first == b.keys().first &&
           a.keys().count == b.keys().count;
  };
  return std::all_of(round.begin(), round.end(), [&](const std::vector<Write>& rank) {
    return std::equal(rank.begin(), rank.end(), round[0].begin(), round[0].end(), same);
  });
}

}  // namespace

std::vector<Key> UpdateWithSum(const Round& round, const TableSpec& spec, Rows& rows) {
  const std::uint32_t dim = spec.dim;
  const auto add = Counts(spec.updater, spec.dtype) ? AddCounts : AddTo;
  // On both paths a sum starts as the first rank's value, not as zero, so both give the same bits.
  std::vector<float> sums;
  std::vector<Key> overflowed;
  if (SameRuns(round)) {
    for (std::size_t part = 0; part < round[0].size(); ++part) {
      const Write& first = round[0][part];
      sums.assign(first.values().begin(), first.values().end());
      for (std::size_t rank = 1; rank < round.size(); ++rank) {
        add(sums.data(), round[rank][part].values().data(), sums.size());
      }
      UpdateWhereFinite(first.keys(), sums, dim, rows, overflowed);
    }
    return overflowed;
  }

  std::size_t keys_max = 0;
  for (const std::vector<Write>& rank : round) {
    std::size_t count = 0;
    for (const Write& write : rank) count += write.keys().count;
    keys_max = std::max(keys_max, count);
  }
  std::vector<Key> keys;
  absl::flat_hash_map<Key, std::size_t> indexes(keys_max);
  for (const std::vector<Write>& rank : round) {
    for (const Write& write : rank) {
      for (std::size_t i = 0; i < write.keys().count; ++i) {
        const float* values = write.values().data() + i * dim;
        const auto [index, added] = indexes.try_emplace(write.keys()[i], keys.size());
        if (added) {
          keys.push_back(write.keys()[i]);
          sums.insert(sums.end(), values, values + dim);
        } else {
          add(sums.data() + index->second * dim, values, dim);
        }
      }
    }
  }
  UpdateWhereFinite(Keys::List(keys), sums, dim, rows, overflowed);
  return overflowed;
}

}  // namespace cr::server
