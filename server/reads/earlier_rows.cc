#include "server/reads/earlier_rows.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "core/base/probe.h"

namespace cr::server {
namespace {

constexpr std::size_t kSlotBytes = sizeof(Key) + sizeof(std::size_t) + 1;

}  // namespace

void EarlierRows::OnMarked() {
  pending_.emplace();
  // Growing step by step would cost more than all else here, and the last layer is a good guess.
  if (confirmed_ && quota_.bytes + bytes_ <= quota_.bytes_max / 2) {
    pending_->offsets.reserve(confirmed_->offsets.size());
    pending_->weights.reserve(confirmed_->weights.size());
  }
  Recount();
}

void EarlierRows::OnConfirmed() {
  confirmed_ = std::exchange(pending_, std::nullopt);
  if (confirmed_) over_quota_ = false;
  Recount();
}

void EarlierRows::Keep(const Rows& rows, Keys keys, bool among_cold) {
  std::optional<Layer>& layer = pending_ ? pending_ : confirmed_;
  if (!layer || keys.count == 0) return;
  if (quota_.bytes + keys.count * (kSlotBytes + dim_ * sizeof(float)) > quota_.bytes_max) {
    Reached(Probe::kEarlierRowsDropped);
    confirmed_.reset();
    pending_.reset();
    over_quota_ = true;
    return Recount();
  }
  const std::size_t start = layer->weights.size();
  std::vector<Key> first_changed;
  first_changed.reserve(keys.count);
  for (std::size_t i = 0; i < keys.count; ++i) {
    if (layer->offsets.try_emplace(keys[i], start + first_changed.size() * dim_).second) {
      first_changed.push_back(keys[i]);
    }
  }
  if (first_changed.empty()) return;
  layer->weights.resize(start + first_changed.size() * dim_);
  rows.Pull(Keys::List(first_changed), &layer->weights[start]);
  if (among_cold) {
    const auto in_memory = std::make_unique<bool[]>(first_changed.size());
    rows.Get(Keys::List(first_changed), in_memory.get(), nullptr);
    for (std::size_t i = 0; i < first_changed.size(); ++i) {
      if (!in_memory[i]) layer->elsewhere[first_changed[i]] = Source::kColdRecord;
    }
  }
  Recount();
}

void EarlierRows::BeforeRecordsChange(Keys keys) {
  for (std::optional<Layer>* layer : {&pending_, &confirmed_}) {
    if (!*layer || (*layer)->elsewhere.empty()) continue;
    for (std::size_t i = 0; i < keys.count; ++i) {
      const auto found = (*layer)->elsewhere.find(keys[i]);
      if (found != (*layer)->elsewhere.end()) found->second = Source::kLost;
    }
  }
}

EarlierRows::Source EarlierRows::SourceOf(Key key) const {
  for (const std::optional<Layer>* layer : {&confirmed_, &pending_}) {
    if (!*layer || !(*layer)->offsets.contains(key)) continue;
    const auto found = (*layer)->elsewhere.find(key);
    return found == (*layer)->elsewhere.end() ? Source::kLayer : found->second;
  }
  return Source::kPresentRow;
}

void EarlierRows::Rewind(Keys keys, float* weights) const {
  // A row that changed in both layers ends with the weights from the older one.
  for (const std::optional<Layer>* layer : {&pending_, &confirmed_}) {
    if (!*layer || (*layer)->offsets.empty()) continue;
    const auto& [offsets, earlier, elsewhere] = **layer;
    bool any = false;
    for (std::size_t i = 0; i < keys.count; ++i) {
      const auto found = offsets.find(keys[i]);
      if (found == offsets.end()) continue;
      std::copy_n(&earlier[found->second], dim_, weights + i * dim_);
      any = true;
    }
    if (any) Reached(Probe::kEarlierRowRead);
  }
}

void EarlierRows::Recount() {
  quota_.bytes -= std::exchange(bytes_, 0);
  for (const std::optional<Layer>* layer : {&pending_, &confirmed_}) {
    if (!*layer) continue;
    bytes_ += ((*layer)->offsets.capacity() + (*layer)->elsewhere.capacity()) * kSlotBytes;
    bytes_ += (*layer)->weights.capacity() * sizeof(float);
  }
  quota_.bytes += bytes_;
}

}  // namespace cr::server
