#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>

#include "core/base/bytes.h"
#include "core/base/limits.h"

namespace cr::transport {

// A frame of this size is worth fetching in place of two copies.
inline constexpr std::size_t kBulkBytesMin = 16 * kKiB;

// Bytes that wait to be written, in order. No piece is empty.
class SendQueue {
 public:
  struct BulkFrame {
    std::uint64_t start;  // Counted over all that was ever appended.
    std::size_t size;
  };

  // Goes through the queue without consuming it, and is valid until the queue changes.
  class Reader {
   public:
    explicit Reader(const SendQueue& queue)
        : queue_(&queue), piece_(queue.pieces_.begin()), bulk_(queue.bulk_.begin()) {}

    // The size of the bulk frame that starts here, or zero.
    std::size_t bulk_size() const;
    // How much there is before the end, or before the next bulk frame that does not start here.
    std::size_t plain_size() const;
    // What follows in one piece: something, and at most `size_max`.
    Bytes Next(std::size_t size_max);
    void Copy(std::byte* to, std::size_t size);

    std::size_t taken() const { return taken_; }
    bool done() const { return taken_ == queue_->size_; }

   private:
    std::uint64_t position() const { return queue_->consumed_ + taken_; }

    const SendQueue* queue_;
    std::deque<Bytes>::const_iterator piece_;
    std::deque<BulkFrame>::const_iterator bulk_;  // The first that starts here or later.
    std::size_t offset_ = 0;                      // Within that piece.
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
  std::deque<BulkFrame> bulk_;  // Those of which nothing is consumed.
};

}  // namespace cr::transport
