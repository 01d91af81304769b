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
#include "transport/stream/shared_payloads.h"

namespace cr::transport {

// The prefix starts every frame. The body follows: the header and the payload, each padded with
// zeros to kAlignment.
struct FramePrefix {
  // The checksum covers only the header, which holds the payload's own. Allowed only for kChain.
  static constexpr std::uint16_t kPayloadHasChecksums = 1;
  // A PayloadReference stands in the payload's place. Allowed only over shared memory.
  static constexpr std::uint16_t kPayloadIsLent = 2;

  std::uint64_t body_checksum;  // The XXH3 of the body, or zero if the stream protects its bytes.
  MapVersion map_version;
  std::uint32_t header_size;
  std::uint32_t payload_size;
  FrameType type;
  std::uint16_t flags;
  std::uint32_t prefix_checksum;  // The low half of the XXH3 of the fields above.

  bool lent() const { return (flags & kPayloadIsLent) != 0; }
  std::size_t body_size() const {
    return Padded(header_size) + (lent() ? sizeof(PayloadReference) : Padded(payload_size));
  }
  std::uint32_t Checksum() const;
};
static_assert(sizeof(FramePrefix) == 32 && std::has_unique_object_representations_v<FramePrefix>);

// What the codec must know of a connection. Both ends agree on the first two.
struct CodecOptions {
  bool checksums = true;
  SharedPayloads* shared = nullptr;
  bool peer_read_only = false;  // No payload of such a peer is used where it lies.
};

// Fails for a frame that is over the limits.
Result<std::size_t> EncodedSize(const OutFrame& frame);

// Turns frames into bytes. Does no I/O.
class FrameEncoder {
 public:
  // Pieces below this size are copied next to each other; larger ones are queued by reference.
  static constexpr std::size_t kSharedBytesMin = 2 * kKiB;

  explicit FrameEncoder(CodecOptions options = {}) : options_(options) {}

  // Fails, and appends nothing, if the frame is over the limits.
  Status Encode(OutFrame frame, SendQueue& queue);
  // Returns the number of bytes copied since the last call.
  std::size_t TakeCopied() { return std::exchange(copied_, 0); }

 private:
  // Appends `size` bytes to the queue, for the caller to fill.
  std::byte* Extend(std::size_t size, SendQueue& queue);

  CodecOptions options_;
  Buffer scratch_;
  std::size_t scratch_used_ = 0;
  std::size_t copied_ = 0;
};

// Turns untrusted bytes into frames. Does no I/O: fill Space(), Commit, and call Next until it has
// no frame.
class FrameDecoder {
 public:
  static constexpr std::size_t kBufferBytes = 64 * kKiB;
  // A smaller body is copied out, so that a frame never pins more than 16 times its size.
  static constexpr std::size_t kSharedBytesMin = kBufferBytes / 16;

  explicit FrameDecoder(CodecOptions options = {}) : options_(options) {}

  // Returns where to read to, which is never empty. Whatever size a prefix claims, the buffer is no
  // larger than kBufferBytes, or four times the most that the peer has really sent of one frame.
  std::span<std::byte> Space();
  void Commit(std::size_t size);
  // After a failure the connection must be closed.
  Result<std::optional<Frame>> Next();
  // Frees the buffer if nothing waits in it, so that an idle connection holds none.
  void Trim();
  // Decodes, without copying, a frame that arrived in one piece in memory of its own.
  Result<Frame> DecodeInPlace(const Bytes& bytes) const;
  // Returns the number of bytes copied since the last call.
  std::size_t TakeCopied() { return std::exchange(copied_, 0); }

 private:
  Result<FramePrefix> CheckedPrefix(const std::byte* bytes) const;
  Result<Frame> CheckedFrame(const FramePrefix& prefix, const Bytes& body) const;

  CodecOptions options_;
  Buffer buffer_;
  std::size_t begin_ = 0;  // The bytes from begin_ to end_ are not yet decoded.
  std::size_t end_ = 0;
  std::optional<FramePrefix> prefix_;  // A checked prefix that waits for its body.
  bool after_large_ = false;
  std::size_t largest_ = 0;  // The size of the largest body received so far.
  std::size_t copied_ = 0;
};

}  // namespace cr::transport
