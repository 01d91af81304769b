#include "server/frontend/frame_runs.h"

#include <algorithm>

namespace cr::server {

bool FrameRuns::Begin(const Pairs& tables) {
  End();
  if (memory_ == nullptr) memory_ = std::make_shared<Memory>();
  tables_.clear();
  slices_.clear();
  sent_.clear();
  widths_.clear();
  if (tables.size() % 2 != 0 || std::cmp_greater(tables.size() / 2, kRunsPerFrameMax)) return false;
  for (int i = 0; i < tables.size(); i += 2) {
    const TableId id{tables[i]};
    tables_.push_back({id, map_.Find(id), tables[i + 1]});
  }
  return true;
}

// A frame that no slice has kept leaves its memory for the next one.
void FrameRuns::End() {
  if (memory_.use_count() != 1) return memory_.reset();
  if (memory_->arrays.use_count() != 1) memory_->arrays = std::make_shared<std::vector<Bytes>>();
  memory_->runs.clear();
  memory_->arrays->clear();
  memory_->addresses = {};
}

bool FrameRuns::Add(std::uint32_t arc, const Pairs& runs, const SentKeys& keys, Values values,
                    std::uint32_t packed_value_bytes) {
  std::vector<TableRun>& all = memory_->runs;
  const std::size_t count = runs.size() / 2;
  if (arc >= map_.settings().arcs || runs.size() % 2 != 0 || (keys.consecutive && count != 1) ||
      all.size() + count > kRunsPerFrameMax || slices_.size() == kRunsPerFrameMax) {
    return false;
  }
  slices_.push_back({ArcId{arc}, all.size(), count});
  SentArrays& sent = sent_.emplace_back(SentArrays{keys, 0, 0, packed_value_bytes});
  for (int i = 0; i < runs.size(); i += 2) {
    if (runs[i] >= tables_.size()) return false;
    const Table& table = tables_[runs[i]];
    if (values == Values::kWeights && table.spec != nullptr && table.width != table.spec->dim) {
      return false;
    }
    const std::uint64_t rows = runs[i + 1];
    const std::uint32_t width = values == Values::kNone ? 0 : table.width;
    sent.rows += rows;
    // A huge count is capped, so that no sum can overflow. It still fits no frame.
    sent.floats += std::min<std::uint64_t>(rows * width, kPayloadBytesMax);
    widths_.push_back(width);
    all.push_back({table.id, table.spec, nullptr, Keys::Consecutive(keys.first, rows)});
  }
  return true;
}

Status FrameRuns::Decode(ConnectionId connection, const Frame& frame, bool will_keep,
                         absl::FunctionRef<ArcState*(ArcId)> led_state) {
  PayloadDecoder decoder(lists_, pulls_, connection, *memory_->arrays);
  if (!decoder.Begin(frame, sent_, will_keep)) return Malformed("request, of the wrong length,");
  searches_.clear();
  std::size_t key_count = 0;
  for (std::size_t i = 0; i < slices_.size(); ++i) {
    Slice& slice = slices_[i];
    const PayloadDecoder::Outcome outcome = decoder.Decode(sent_[i], slice.arrays);
    if (outcome == PayloadDecoder::Outcome::kMalformed) return Malformed("packed array");
    slice.keys_unknown = outcome == PayloadDecoder::Outcome::kKeysUnknown;
    if (slice.keys_unknown) continue;
    GiveArrays(slice, sent_[i].keys, led_state(slice.arc));
    key_count += slice.arrays.keys.size();
  }
  if (key_count > 0) FindAllRows(key_count);
  return Ok();
}

void FrameRuns::GiveArrays(const Slice& slice, const SentKeys& keys, ArcState* state) {
  const Key* next_key = slice.arrays.keys.data();
  const float* next_value = slice.arrays.values.data();
  const std::uint32_t* width = widths_.data() + slice.first_run;
  for (TableRun& run : RunsOf(slice)) {
    if (state != nullptr && run.spec != nullptr) run.shard = &state->Open(run.table, map_);
    run.values = {next_value, run.keys.count * *width++};
    next_value += run.values.size();
    if (keys.consecutive) continue;
    run.keys = Keys::List({next_key, run.keys.count});
    next_key += run.keys.count;
    searches_.push_back({run.shard == nullptr ? nullptr : run.shard->rows.get(), run.keys.list,
                         slice.arrays.numbers != nullptr});
  }
}

void FrameRuns::FindAllRows(std::size_t key_count) {
  const Buffer number_buffer(key_count * sizeof(RowNumber));
  memory_->arrays->push_back(number_buffer.Share());
  memory_->addresses = Buffer((key_count + kHintsAhead) * sizeof(void*));
  auto* const numbers = reinterpret_cast<RowNumber*>(number_buffer.data());
  auto* const addresses = reinterpret_cast<const void**>(memory_->addresses.data());
  std::size_t at = 0;
  for (Slice& slice : slices_) {
    if (slice.keys_unknown || slice.arrays.keys.empty()) continue;
    if (slice.arrays.numbers != nullptr) {
      std::copy_n(slice.arrays.numbers, slice.arrays.keys.size(), numbers + at);
    }
    slice.arrays.numbers = numbers + at;
    for (TableRun& run : RunsOf(slice)) {
      run.hints = {numbers + at, addresses + at};
      at += run.keys.count;
    }
  }
  FindRows(searches_, numbers, addresses);
}

std::size_t FrameRuns::array_bytes() const {
  std::size_t bytes = 0;
  for (const Bytes& array : *memory_->arrays) bytes += array.size();
  return bytes;
}

}  // namespace cr::server
