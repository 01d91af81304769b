#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "server/state/arc_state.h"

namespace cr::server {

// The memory that the EarlierRows of one lane share.
struct EarlierRowsQuota {
  const std::size_t bytes_max;
  std::size_t bytes = 0;
};

// Copy-on-write for one shard, so that it can be read as it was at a mark (see Freshness).
//
// It keeps a layer for the last confirmed mark, and one for the mark that awaits confirmation. A
// layer has the weights that each row had before its first change since the layer began, and ends
// when the next begins. A row that did not exist then has its initial value there. So a layer never
// holds a key twice, however long the chain is stalled.
//
// A follower cannot read the disk while it applies a delta. So for a row that was not in memory,
// the layer only notes that the row's cold record has its weights, for as long as that record
// lasts.
class EarlierRows final : public RowObserver {
 public:
  EarlierRows(std::uint32_t dim, EarlierRowsQuota& quota) : dim_(dim), quota_(quota) {}
  EarlierRows(const EarlierRows&) = delete;
  ~EarlierRows() override { quota_.bytes -= bytes_; }

  // These two must take turns.
  void OnMarked();
  void OnConfirmed();

  // Drops both layers if the quota is used up.
  void BeforeChange(const Rows& rows, Keys keys) override { Keep(rows, keys, false); }
  void BeforeChangeAmongCold(const Rows& rows, Keys keys) override { Keep(rows, keys, true); }
  void BeforeRecordsChange(Keys keys) override;

  // Where the weights are that a key had at the last confirmed mark. Requires readable().
  enum class Source { kPresentRow, kLayer, kColdRecord, kLost };
  Source SourceOf(Key key) const;

  // Whether the shard can be read as it was at the last confirmed mark.
  bool readable() const { return confirmed_.has_value(); }
  // Whether it cannot because it ran out of quota, as it may well do again.
  bool over_quota() const { return over_quota_; }
  // Turns the present weights of `keys` into those at the last confirmed mark, or for a key whose
  // source is a cold record, into its initial value. Requires readable().
  void Rewind(Keys keys, float* weights) const;

 private:
  struct Layer {
    absl::flat_hash_map<Key, std::size_t> offsets;  // Into `weights`.
    std::vector<float> weights;
    absl::flat_hash_map<Key, Source> elsewhere;  // For the keys whose source is not this layer.
  };

  void Keep(const Rows& rows, Keys keys, bool among_cold);
  void Recount();

  const std::size_t dim_;
  EarlierRowsQuota& quota_;
  std::optional<Layer> confirmed_;
  std::optional<Layer> pending_;
  std::size_t bytes_ = 0;
  bool over_quota_ = false;
};

// Only a ReplicaReader gives a shard an observer.
inline EarlierRows* EarlierRowsIn(const Shard& shard) {
  return static_cast<EarlierRows*>(shard.observer.get());
}

}  // namespace cr::server
