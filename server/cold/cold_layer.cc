#include "server/cold/cold_layer.h"

#include <algorithm>
#include <atomic>
#include <tuple>

namespace cr::server {
namespace {

// A hash table is between 7/16 and 7/8 full.
constexpr std::size_t kIndexEntryBytes = 28;

std::atomic<std::size_t> all_bytes = 0;

RecordFloats RecordAt(const float* floats) {
  std::uint32_t size = 0;
  std::memcpy(&size, floats - 1, sizeof(size));
  return {floats, size};
}

}  // namespace

std::size_t ColdLayerBytes() { return all_bytes.load(std::memory_order_relaxed); }

ColdLayer::~ColdLayer() { all_bytes.fetch_sub(bytes_, std::memory_order_relaxed); }

std::optional<RecordFloats> ColdLayer::FindLatest(TableId table, Key key) const {
  std::optional<RecordFloats> latest;
  for (const ColdLayer* layer = this; layer != nullptr; layer = layer->newer_.get()) {
    const auto index = layer->tables_.find(table);
    if (index == layer->tables_.end()) continue;
    const auto found = index->second.find(key);
    if (found != index->second.end()) latest = RecordAt(found->second);
  }
  return latest;
}

SortedRecords ColdLayer::ListLatest(TableId table, KeyRange range) const {
  std::vector<std::tuple<Key, int, const float*>> all;
  // Of equal keys, that of the latest layer comes first.
  int age = 0;
  for (const ColdLayer* layer = this; layer != nullptr; layer = layer->newer_.get(), --age) {
    const auto index = layer->tables_.find(table);
    if (index == layer->tables_.end()) continue;
    for (const auto& [key, floats] : index->second) {
      if (key >= range.first && key <= range.last) all.emplace_back(key, age, floats);
    }
  }
  std::sort(all.begin(), all.end());
  SortedRecords records;
  for (const auto& [key, its_age, floats] : all) {
    if (records.empty() || records.back().first != key) records.emplace_back(key, RecordAt(floats));
  }
  return records;
}

void ColdLayer::WriteTo(const ColdCopy& copy, storage::ColdStore::Batch& batch) const {
  for (const auto& [table, index] : tables_) {
    std::vector<std::pair<Key, const float*>> sorted(index.begin(), index.end());
    std::sort(sorted.begin(), sorted.end());
    ColdKey stored_key(copy, table);
    for (const auto& [key, floats] : sorted) {
      batch.Put(stored_key.Set(key).text(),
                {reinterpret_cast<const char*>(floats), RecordAt(floats).size_bytes()});
    }
  }
}

void ColdRows::Add(TableId table, Bytes block) {
  ColdLayer::Index& index = newest_->tables_[table];
  std::size_t bytes = block.size();
  VisitBlock(block.span(), [&](Key key, RecordFloats floats) {
    index[key] = floats.data();
    bytes += kIndexEntryBytes;
  });
  newest_->blocks_.push_back(std::move(block));
  newest_->bytes_ += bytes;
  all_bytes.fetch_add(bytes, std::memory_order_relaxed);
}

std::shared_ptr<const ColdLayer> ColdRows::Freeze(Position position) {
  frozen_through_ = position;
  const std::shared_ptr<ColdLayer> frozen = std::exchange(newest_, std::make_shared<ColdLayer>());
  frozen->newer_ = newest_;
  return frozen;
}

}  // namespace cr::server
