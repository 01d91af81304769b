#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>

#include "core/base/bytes.h"
#include "core/base/limits.h"

namespace cr::transport {

// From this size on, fetching a frame by RDMA READ is cheaper than copying it twice.
inline constexpr std::size_t kBulkBytesMin = 16 * kKiB;

// Bytes that wait to be written, in order. No piece is empty.
class SendQueue {
 public:
  struct BulkFrame {
    std::uint64_t start;  // An offset into all bytes that were ever appended.
    std::size_t size;
  };

  // A Reader walks the queue without consuming it, and is valid until the queue changes.
  class Reader {
   public:
    explicit Reader(const SendQueue& queue)
        : queue_(&queue), piece_(queue.pieces_.begin()), bulk_(queue.bulk_.begin()) {}

    // Returns the size of the bulk frame that starts at this position, or zero.
    std::size_t bulk_size() const;
    // Returns the bytes up to the end, or up to the next bulk frame that starts after this
    // position.
    std::size_t plain_size() const;
    // Returns the next contiguous bytes: at least one, and at most `size_max`.
    Bytes Next(std::size_t size_max);
    void Copy(std::byte* to, std::size_t size);

    std::size_t taken() const { return taken_; }
    bool done() const { return taken_ == queue_->size_; }

   private:
    std::uint64_t position() const { return queue_->consumed_ + taken_; }

    const SendQueue* queue_;
    std::deque<Bytes>::const_iterator piece_;
    std::deque<BulkFrame>::const_iterator bulk_;  // The first bulk frame not yet passed.
    std::size_t offset_ = 0;                      // The offset within `piece_`.
    std::size_t taken_ = 0;
  };

  void Append(Bytes bytes);
  // Notes that the last `size` bytes are one frame.
  void EndFrame(std::size_t size);
  void Consume(std::size_t size);

  const std::deque<Bytes>& pieces() const { return pieces_; }
  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }

 private:
  std::deque<Bytes> pieces_;
  std::size_t size_ = 0;
  std::uint64_t consumed_ = 0;
  std::deque<BulkFrame> bulk_;  // The bulk frames of which nothing is consumed yet.
};

}  // namespace cr::transport
