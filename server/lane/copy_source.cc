#include "server/lane/copy_source.h"

#include <utility>

#include "core/base/probe.h"
#include "server/state/row_moves.h"

namespace cr::server {

void CopySource::Rewind() {
  pass_ = {};
  memory_done_ = false;
  cold_tables_.clear();
  next_ = 0;
  read_.reset();
}

bool CopySource::Prepare() {
  if (read_ != nullptr) return read_->ready();
  for (; !cold_tables_.empty(); cold_tables_.pop_back(), next_ = 0) {
    const auto shard = state_.shards().find(cold_tables_.back());
    if (shard == state_.shards().end()) continue;
    const ColdTable table = ColdTableOf(shard->second);
    const std::size_t count =
        page_bytes_ / ((BlockWriter::kEntryFloats + table.width) * sizeof(float)) + 1;
    read_ = reader_.ReadRange(*state_.cold(), table, {next_, kKeyMax}, count, {}, wake_);
    return false;
  }
  return true;
}

std::optional<Bytes> CopySource::NextPage() {
  if (!memory_done_) {
    if (std::optional<Bytes> page = state_.NextPage(pass_, page_bytes_)) return page;
    memory_done_ = true;
    // The records of any other table have all been in deltas since the copy began.
    cold_tables_ = state_.TablesWithColdRecords();
    if (!cold_tables_.empty()) return Bytes();
  }
  if (cold_tables_.empty()) return std::nullopt;

  Reached(Probe::kColdRowsCopied);
  const std::shared_ptr<ColdRange> read = std::exchange(read_, nullptr);
  const ColdRange::Page records = read->Records();
  BlockWriter block;
  for (const auto& [key, floats] : records.records) block.Add(key, floats);
  const TableId table = cold_tables_.back();
  next_ = records.through + 1;
  if (records.through == kKeyMax) cold_tables_.pop_back();
  return ArcState::ColdPage(table, block.Finish());
}

}  // namespace cr::server
