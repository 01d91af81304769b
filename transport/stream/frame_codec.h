#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include "core/base/bytes.h"
#include "core/base/limits.h"
#include "core/base/network.h"
#include "core/base/status.h"
#include "transport/stream/send_queue.h"

namespace cr::transport {

// Starts every frame. The body follows: the header and the payload, each padded with zeros to
// kAlignment.
struct FramePrefix {
  std::uint64_t body_checksum;  // XXH3.
  MapVersion map_version;
  std::uint32_t header_size;
  std::uint32_t payload_size;
  FrameType type;
  std::uint16_t reserved;         // Zero.
  std::uint32_t prefix_checksum;  // The low half of the XXH3 of the fields above.

  std::size_t body_size() const { return Padded(header_size) + Padded(payload_size); }
  std::uint32_t Checksum() const;
};
static_assert(sizeof(FramePrefix) == 32 && std::has_unique_object_representations_v<FramePrefix>);

// Fails for a frame that is over the limits.
Result<std::size_t> EncodedSize(const OutFrame& frame);

// Turns frames into bytes. Does no I/O.
class FrameEncoder {
 public:
  // Smaller pieces are copied next to each other; the others are only referred to.
  static constexpr std::size_t kSharedBytesMin = 2 * kKiB;

  // Fails, and appends nothing, if the frame is over the limits.
  Status Encode(OutFrame frame, SendQueue& queue);
  // The bytes copied since the last call.
  std::size_t TakeCopied() { return std::exchange(copied_, 0); }

 private:
  // Appends `size` bytes to the queue, for the caller to fill.
  std::byte* Extend(std::size_t size, SendQueue& queue);

  Buffer scratch_;
  std::size_t scratch_used_ = 0;
  std::size_t copied_ = 0;
};

// Turns bytes into frames, trusting none of them. Does no I/O: fill Space(), Commit, and call Next
// until it has no frame.
class FrameDecoder {
 public:
  static constexpr std::size_t kBufferBytes = 64 * kKiB;
  // A smaller body is copied out, so that a frame never pins more than 16 times its size.
  static constexpr std::size_t kSharedBytesMin = kBufferBytes / 16;

  // Never empty. Whatever a prefix announces, the buffer is no larger than kBufferBytes, or four
  // times the most that the peer has really sent of one frame.
  std::span<std::byte> Space();
  void Commit(std::size_t size);
  // After a failure the stream is beyond repair.
  Result<std::optional<Frame>> Next();
  // Gives up the buffer if nothing waits in it, so that an idle connection holds none.
  void Trim();
  // For a frame that arrived whole in memory of its own, where it stays.
  Result<Frame> Whole(const Bytes& bytes) const;
  // The bytes copied since the last call.
  std::size_t TakeCopied() { return std::exchange(copied_, 0); }

 private:
  Buffer buffer_;
  std::size_t begin_ = 0;  // What lies from begin_ to end_ is not yet decoded.
  std::size_t end_ = 0;
  std::optional<FramePrefix> prefix_;  // Checked, and waiting for its body.
  bool after_large_ = false;
  std::size_t largest_ = 0;  // Of the bodies that have arrived whole.
  std::size_t copied_ = 0;
};

}  // namespace cr::transport
