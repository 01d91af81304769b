#include "transport/stream/frame_codec.h"

#define XXH_STATIC_LINKING_ONLY  // Exposes the size of XXH3_state_t.
#ifdef CHAINRING_XXH_DISPATCH
#include <xxh_x86dispatch.h>  // Redirects the XXH3 names.
#else
#include <xxhash.h>
#endif

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>

namespace cr::transport {
namespace {

constexpr std::size_t kScratchBytesMin = 4 * kKiB;
constexpr std::size_t kScratchBytesMax = 64 * kKiB;
// A body of at least this size gets a buffer of its own, unless all of it has arrived already.
constexpr std::size_t kLargeBytesMin = FrameDecoder::kBufferBytes / 2;
constexpr std::size_t kReadBytesMin = 4 * kKiB;
constexpr std::array<std::byte, kAlignment> kZeros{};

XXH3_state_t* FreshHashState() {
  // The state must have no destructor: exit destroys thread-locals before it flushes clients.
  thread_local XXH3_state_t state{};
  XXH3_64bits_reset(&state);
  return &state;
}

std::span<const std::byte> PaddingAfter(std::size_t size) {
  return std::span(kZeros).first(Padded(size) - size);
}

bool WithinLimits(std::size_t header_size, std::size_t payload_size) {
  return header_size <= kHeaderBytesMax && payload_size <= kPayloadBytesMax;
}

std::size_t PayloadSize(const OutFrame& frame) {
  std::size_t size = 0;
  for (const Bytes& piece : frame.payload) size += piece.size();
  return size;
}

}  // namespace

std::uint32_t FramePrefix::Checksum() const {
  return static_cast<std::uint32_t>(XXH3_64bits(this, offsetof(FramePrefix, prefix_checksum)));
}

Result<std::size_t> EncodedSize(const OutFrame& frame) {
  const std::size_t header_size = frame.header.size();
  const std::size_t payload_size = PayloadSize(frame);
  if (!WithinLimits(header_size, payload_size)) {
    return Fail(Code::kResourceExhausted,
                "a frame of {} header and {} payload bytes is over the limits of {} and {}",
                header_size, payload_size, kHeaderBytesMax, kPayloadBytesMax);
  }
  return sizeof(FramePrefix) + Padded(header_size) + Padded(payload_size);
}

Status FrameEncoder::Encode(OutFrame frame, SendQueue& queue) {
  CR_RETURN_IF_ERROR(EncodedSize(frame).status());
  const std::size_t header_size = frame.header.size();
  const std::size_t payload_size = PayloadSize(frame);
  if (scratch_.Unshared()) scratch_used_ = 0;

  // The prefix is filled in last. The queue keeps its memory alive, and nothing reads it before
  // then.
  std::byte* const prefix_place = Extend(sizeof(FramePrefix), queue);
  XXH3_state_t* const hash = options_.checksums ? FreshHashState() : nullptr;
  bool hashing = options_.checksums;
  const auto copy = [&](std::span<const std::byte> bytes) {
    if (bytes.empty()) return;
    if (hashing) XXH3_64bits_update(hash, bytes.data(), bytes.size());
    std::memcpy(Extend(bytes.size(), queue), bytes.data(), bytes.size());
    copied_ += bytes.size();
  };
  const auto share = [&](Bytes bytes) {
    if (hashing) XXH3_64bits_update(hash, bytes.data(), bytes.size());
    queue.Append(std::move(bytes));
  };

  if (header_size < kSharedBytesMin) {
    copy(std::as_bytes(std::span(frame.header)));
  } else {
    const auto header = std::make_shared<const std::string>(std::move(frame.header));
    share({header, reinterpret_cast<const std::byte*>(header->data()), header_size});
  }
  copy(PaddingAfter(header_size));

  std::uint16_t flags = 0;
  if (frame.payload_has_checksums && frame.type == FrameType::kChain) {
    flags |= FramePrefix::kPayloadHasChecksums;
    hashing = false;
  }
  const std::optional<PayloadReference> reference =
      options_.shared == nullptr ? std::nullopt
                                 : options_.shared->Lend(frame.payload, payload_size);
  if (reference) {
    flags |= FramePrefix::kPayloadIsLent;
    copy(std::as_bytes(std::span(&*reference, 1)));
  } else {
    for (Bytes& piece : frame.payload) {
      if (piece.size() < kSharedBytesMin) {
        copy(piece.span());
      } else {
        share(std::move(piece));
      }
    }
    copy(PaddingAfter(payload_size));
  }

  FramePrefix prefix{.body_checksum = options_.checksums ? XXH3_64bits_digest(hash) : 0,
                     .map_version = frame.map_version,
                     .header_size = static_cast<std::uint32_t>(header_size),
                     .payload_size = static_cast<std::uint32_t>(payload_size),
                     .type = frame.type,
                     .flags = flags};
  prefix.prefix_checksum = prefix.Checksum();
  std::memcpy(prefix_place, &prefix, sizeof(prefix));
  queue.EndFrame(sizeof(prefix) + prefix.body_size());
  return Ok();
}

std::byte* FrameEncoder::Extend(std::size_t size, SendQueue& queue) {
  if (size > scratch_.size() - scratch_used_) {
    // The scratch buffer grows by doubling, so that only a busy connection holds a large one.
    scratch_ = Buffer(std::clamp(2 * scratch_.size(), kScratchBytesMin, kScratchBytesMax));
    scratch_used_ = 0;
  }
  queue.Append(scratch_.Share(scratch_used_, size));
  return scratch_.data() + std::exchange(scratch_used_, scratch_used_ + size);
}

std::span<std::byte> FrameDecoder::Space() {
  const std::size_t held = end_ - begin_;
  const std::size_t needed = prefix_ ? prefix_->body_size() : sizeof(FramePrefix);
  CR_CHECK(held < needed);

  const bool large = needed >= kLargeBytesMin;
  const bool fits =
      large ? begin_ == 0 && end_ < buffer_.size() && buffer_.size() <= needed
            : buffer_.size() == kBufferBytes && begin_ + needed + kReadBytesMin <= kBufferBytes;
  if (!fits) {
    const std::size_t allowed = std::max(kBufferBytes, 4 * std::max(held, largest_));
    const std::size_t size = large ? std::min(needed, allowed) : kBufferBytes;
    const Buffer old = std::exchange(buffer_, Buffer(size));
    if (held > 0) std::memcpy(buffer_.data(), old.data() + begin_, held);
    copied_ += held;
    begin_ = 0;
    end_ = held;
  }
  // Large frames come in runs, and body bytes that are read along with a prefix must be copied. So
  // the read after a large frame is kept short.
  const bool short_read = after_large_ && !prefix_;
  return {buffer_.data() + end_, short_read ? kReadBytesMin : buffer_.size() - end_};
}

void FrameDecoder::Commit(std::size_t size) {
  CR_CHECK(size <= buffer_.size() - end_);
  end_ += size;
}

Result<std::optional<Frame>> FrameDecoder::Next() {
  if (!prefix_) {
    if (end_ - begin_ < sizeof(FramePrefix)) return std::nullopt;
    const Result<FramePrefix> checked = CheckedPrefix(buffer_.data() + begin_);
    if (!checked.ok()) return checked.status();
    begin_ += sizeof(FramePrefix);
    prefix_ = *checked;
  }
  const FramePrefix prefix = *prefix_;
  const std::size_t size = prefix.body_size();
  if (end_ - begin_ < size) return std::nullopt;

  const std::span<const std::byte> bytes(buffer_.data() + begin_, size);
  if (size < kSharedBytesMin) copied_ += size;
  const Bytes body = size < kSharedBytesMin ? Bytes::Copy(bytes) : buffer_.Share(begin_, size);
  begin_ += size;
  prefix_.reset();
  after_large_ = size > kBufferBytes;
  largest_ = std::max(largest_, size);
  return CheckedFrame(prefix, body);
}

void FrameDecoder::Trim() {
  if (begin_ != end_) return;
  buffer_ = {};
  begin_ = end_ = 0;
}

Result<Frame> FrameDecoder::DecodeInPlace(const Bytes& bytes) const {
  if (prefix_ || begin_ != end_ || bytes.size() < sizeof(FramePrefix)) {
    return Fail(Code::kDataLoss, "a frame is cut short");
  }
  const Result<FramePrefix> prefix = CheckedPrefix(bytes.data());
  if (!prefix.ok()) return prefix.status();
  const Bytes body = bytes.Slice(sizeof(FramePrefix), bytes.size() - sizeof(FramePrefix));
  if (body.size() != prefix->body_size()) {
    return Fail(Code::kDataLoss, "a frame is not of the size that its prefix gives");
  }
  return CheckedFrame(*prefix, body);
}

Result<FramePrefix> FrameDecoder::CheckedPrefix(const std::byte* bytes) const {
  FramePrefix prefix;
  std::memcpy(&prefix, bytes, sizeof(prefix));
  const int allowed = (prefix.type == FrameType::kChain ? FramePrefix::kPayloadHasChecksums : 0) |
                      (options_.shared != nullptr ? FramePrefix::kPayloadIsLent : 0);
  if (prefix.prefix_checksum != prefix.Checksum() || (prefix.flags & ~allowed) != 0) {
    return Fail(Code::kDataLoss, "a frame's prefix is damaged");
  }
  if (!WithinLimits(prefix.header_size, prefix.payload_size)) {
    return Fail(Code::kDataLoss, "a frame of {} header and {} payload bytes is over the limits",
                prefix.header_size, prefix.payload_size);
  }
  return prefix;
}

Result<Frame> FrameDecoder::CheckedFrame(const FramePrefix& prefix, const Bytes& body) const {
  const std::size_t payload_offset = Padded(prefix.header_size);
  const std::size_t covered =
      (prefix.flags & FramePrefix::kPayloadHasChecksums) != 0 ? payload_offset : body.size();
  if (options_.checksums && XXH3_64bits(body.data(), covered) != prefix.body_checksum) {
    return Fail(Code::kDataLoss, "a frame fails its checksum");
  }
  Frame frame{prefix.type, prefix.map_version, body.Slice(0, prefix.header_size)};
  if (!prefix.lent()) {
    frame.payload = body.Slice(payload_offset, prefix.payload_size);
    return frame;
  }
  PayloadReference reference{};
  std::memcpy(&reference, body.data() + payload_offset, sizeof(reference));
  const bool in_place = !options_.peer_read_only &&
                        (prefix.type == FrameType::kPush || prefix.type == FrameType::kReply);
  Result<SharedPayloads::Borrowed> borrowed =
      options_.shared->Borrow(reference, prefix.payload_size, in_place);
  if (!borrowed.ok()) return borrowed.status();
  frame.payload = std::move(borrowed->bytes);
  frame.payload_is_shared = borrowed->in_place;
  return frame;
}

}  // namespace cr::transport
