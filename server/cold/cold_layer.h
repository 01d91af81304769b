#pragma once

#include <absl/container/flat_hash_map.h>

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "server/cold/cold_keys.h"
#include "server/cold/cold_record.h"

namespace cr::server {

// The floats of a ColdRecord. They are empty where a layer has erased the record.
using RecordFloats = std::span<const float>;
using SortedRecords = std::vector<std::pair<Key, RecordFloats>>;

// Changes to an arc's cold records that the disk may still lack. Only the newest layer of an arc
// changes, so another thread may read a frozen one.
//
// Each layer keeps all newer ones alive. So whoever holds the oldest unstored layer when it begins
// to read the disk can correct the result at any later time, however the rows have moved since.
class ColdLayer {
 public:
  ColdLayer() = default;
  ColdLayer(const ColdLayer&) = delete;
  ~ColdLayer();

  // These two cover this layer and all newer ones, and only the arc's lane may call them.
  std::optional<RecordFloats> FindLatest(TableId table, Key key) const;
  SortedRecords ListLatest(TableId table, KeyRange range) const;

  // Puts this layer's changes in key order.
  void WriteTo(const ColdCopy& copy, storage::ColdStore::Batch& batch) const;
  std::size_t bytes() const { return bytes_; }

 private:
  friend class ColdRows;

  // A record's size lies just before its floats, in the block.
  using Index = absl::flat_hash_map<Key, const float*>;

  std::map<TableId, Index> tables_;
  std::vector<Bytes> blocks_;
  std::size_t bytes_ = 0;
  std::shared_ptr<const ColdLayer> newer_;
};

// The memory of all layers in the process.
std::size_t ColdLayerBytes();

// The cold records of one copy of an arc: those in the ColdStore, under the layers.
//
// A row that moves into memory leaves its record behind, which saves a write. So a record counts
// only while its key has no row in memory, and erasing a row must erase its record.
class ColdRows {
 public:
  explicit ColdRows(ColdCopy copy) : copy_(copy) {}

  const ColdCopy& copy() const { return copy_; }
  const std::shared_ptr<const ColdLayer>& oldest_unstored() const { return oldest_; }

  // The block must be valid.
  void Add(TableId table, Bytes block);
  void DropTable(TableId table) { newest_->tables_.erase(table); }

  std::size_t unfrozen_bytes() const { return newest_->bytes(); }
  // Ends the newest layer, at the arc's present position, and returns it.
  std::shared_ptr<const ColdLayer> Freeze(Position position);
  // Call this for each frozen layer in turn, once the disk has it.
  void OnStored() { oldest_ = oldest_->newer_; }

  // The disk has, or will have, the changes of all deltas up to here.
  const std::optional<Position>& frozen_through() const { return frozen_through_; }
  void OnLoaded(Position stored_through) { frozen_through_ = stored_through; }

 private:
  const ColdCopy copy_;
  std::shared_ptr<ColdLayer> newest_ = std::make_shared<ColdLayer>();
  std::shared_ptr<const ColdLayer> oldest_ = newest_;
  std::optional<Position> frozen_through_;
};

}  // namespace cr::server
