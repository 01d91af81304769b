#include "transport/stream/send_queue.h"

#include <algorithm>
#include <cstring>

namespace cr::transport {

std::size_t SendQueue::Reader::bulk_size() const {
  return bulk_ != queue_->bulk_.end() && bulk_->start == position() ? bulk_->size : 0;
}

std::size_t SendQueue::Reader::plain_size() const {
  const auto next = bulk_size() > 0 ? std::next(bulk_) : bulk_;
  return next == queue_->bulk_.end() ? queue_->size_ - taken_ : next->start - position();
}

Bytes SendQueue::Reader::Next(std::size_t size_max) {
  CR_CHECK(!done() && size_max > 0);
  Bytes bytes = piece_->Slice(offset_, std::min(size_max, piece_->size() - offset_));
  taken_ += bytes.size();
  offset_ += bytes.size();
  if (offset_ == piece_->size()) {
    ++piece_;
    offset_ = 0;
  }
  while (bulk_ != queue_->bulk_.end() && bulk_->start < position()) ++bulk_;
  return bytes;
}

void SendQueue::Reader::Copy(std::byte* to, std::size_t size) {
  for (std::size_t at = 0; at < size;) {
    const Bytes bytes = Next(size - at);
    std::memcpy(to + at, bytes.data(), bytes.size());
    at += bytes.size();
  }
}

void SendQueue::Append(Bytes bytes) {
  if (bytes.empty()) return;
  size_ += bytes.size();
  if (pieces_.empty() || !pieces_.back().Absorb(bytes)) pieces_.push_back(std::move(bytes));
}

void SendQueue::EndFrame(std::size_t size) {
  CR_CHECK(size <= size_);
  if (size >= kBulkBytesMin) bulk_.push_back({consumed_ + size_ - size, size});
}

void SendQueue::Consume(std::size_t size) {
  CR_CHECK(size <= size_);
  size_ -= size;
  consumed_ += size;
  while (!bulk_.empty() && bulk_.front().start < consumed_) bulk_.pop_front();
  while (size > 0) {
    Bytes& first = pieces_.front();
    if (size < first.size()) {
      first = first.Slice(size, first.size() - size);
      return;
    }
    size -= first.size();
    pieces_.pop_front();
  }
}

}  // namespace cr::transport
