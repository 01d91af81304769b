// A message's first frame has an Envelope as its header, and any others have none. Their payloads
// hold the values, padded, then the keys and the lengths. The frames are of the type kPush, so that
// shared memory lends them in place.
#include "worker/pslite/message.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "core/base/limits.h"

namespace cr::pslite {
namespace {

// A message in one frame is used where it arrives, whereas several frames are copied together.
constexpr std::size_t kOneFrameBytesMax = 8 * kMiB;
constexpr std::uint64_t kArrayBytesMax = std::uint64_t{1} << 36;

}  // namespace

std::size_t MessageReader::Envelope::payload_bytes() const {
  return Padded(value_bytes) + keys * sizeof(Key) + lens * sizeof(int);
}

std::vector<OutFrame> FramesOf(const Message& message) {
  static constexpr std::array<std::byte, kAlignment> kZeros{};
  const MessageReader::Envelope envelope{message.header, message.values.size(),
                                         message.keys.size() / sizeof(Key),
                                         message.lens.size() / sizeof(int)};
  static_assert(std::has_unique_object_representations_v<MessageReader::Envelope>);
  const std::size_t frame_bytes =
      envelope.payload_bytes() <= kOneFrameBytesMax ? kOneFrameBytesMax : kPayloadBytesTarget;
  const Bytes padding(nullptr, kZeros.data(), Padded(envelope.value_bytes) - envelope.value_bytes);

  std::vector<OutFrame> frames(1, {FrameType::kPush});
  frames[0].header.assign(reinterpret_cast<const char*>(&envelope), sizeof(envelope));
  std::size_t room = frame_bytes;
  for (const Bytes* array : {&message.values, &padding, &message.keys, &message.lens}) {
    for (std::size_t done = 0; done < array->size();) {
      if (room == 0) {
        frames.push_back({FrameType::kPush});
        room = frame_bytes;
      }
      const std::size_t size = std::min(room, array->size() - done);
      frames.back().payload.push_back(array->Slice(done, size));
      done += size;
      room -= size;
    }
  }
  return frames;
}

Result<std::optional<Message>> MessageReader::Add(const Frame& frame) {
  const auto malformed = [] { return Fail(Code::kDataLoss, "it sent what is no ps-lite message"); };
  const bool first = partial_.size() == 0;
  if (frame.type != FrameType::kPush || frame.header.size() != (first ? sizeof(Envelope) : 0)) {
    return malformed();
  }
  if (first) {
    std::memcpy(static_cast<void*>(&envelope_), frame.header.data(), sizeof(envelope_));
    if (envelope_.value_bytes > kArrayBytesMax || envelope_.keys > kArrayBytesMax / sizeof(Key) ||
        (envelope_.lens != 0 && envelope_.lens != envelope_.keys)) {
      return malformed();
    }
    if (frame.payload.size() == envelope_.payload_bytes()) return Open(frame.payload);
    if (envelope_.payload_bytes() <= kOneFrameBytesMax) return malformed();
    partial_ = Buffer(envelope_.payload_bytes());
    filled_ = 0;
  }
  if (frame.payload.size() > partial_.size() - filled_) return malformed();
  std::copy_n(frame.payload.data(), frame.payload.size(), partial_.data() + filled_);
  filled_ += frame.payload.size();
  if (filled_ < partial_.size()) return std::nullopt;
  return Open(std::exchange(partial_, {}).Share());
}

Message MessageReader::Open(const Bytes& payload) const {
  const std::size_t keys_at = Padded(envelope_.value_bytes);
  const std::size_t key_bytes = envelope_.keys * sizeof(Key);
  // The lengths are copied, so that the sender cannot change them once they are checked.
  return {envelope_.header, payload.Slice(0, envelope_.value_bytes),
          payload.Slice(keys_at, key_bytes),
          Bytes::Copy(payload.span().subspan(keys_at + key_bytes))};
}

}  // namespace cr::pslite
