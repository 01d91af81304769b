#include "server/frontend/payload_decoder.h"

#include <utility>

#include "core/filters/packing.h"

namespace cr::server {
namespace {

std::uint64_t PlainKeyBytes(const SentArrays& sent) {
  return sent.keys.consecutive ? 0 : sent.rows * sizeof(Key);
}

std::uint64_t SentKeyBytes(const SentArrays& sent) {
  if (sent.keys.left_out()) return 0;
  return sent.keys.packed_bytes != 0 ? sent.keys.packed_bytes : PlainKeyBytes(sent);
}

std::uint64_t SentValueBytes(const SentArrays& sent) {
  return sent.packed_value_bytes != 0 ? sent.packed_value_bytes : sent.floats * sizeof(float);
}

// Whether the keys are said to travel in only one way.
bool Consistent(const SentKeys& keys) {
  const bool listed = keys.keep != 0 || keys.packed_bytes != 0;
  return int{keys.consecutive} + int{keys.kept != 0} + int{keys.of_pull != 0} + int{listed} <= 1;
}

// Returns nothing unless `packed` holds just `count` items.
template <typename T>
std::optional<Bytes> Unpack(std::span<const std::byte> packed, std::size_t count,
                            bool (*unpack)(std::span<const std::byte>, std::span<T>)) {
  const Buffer buffer(count * sizeof(T));
  if (!unpack(packed, {reinterpret_cast<T*>(buffer.data()), count})) return std::nullopt;
  return buffer.Share();
}

}  // namespace

bool PayloadDecoder::Begin(const Frame& frame, std::span<const SentArrays> slices, bool copy_keys) {
  std::uint64_t key_bytes = 0;
  std::uint64_t value_bytes = 0;
  for (const SentArrays& sent : slices) {
    key_bytes += Padded(SentKeyBytes(sent));
    value_bytes += Padded(SentValueBytes(sent));
    if (key_bytes + value_bytes > frame.payload.size()) return false;
  }
  if (key_bytes + value_bytes != frame.payload.size()) return false;
  shared_ = frame.payload_is_shared;
  next_keys_ = frame.payload.data();
  next_values_ = next_keys_ + key_bytes;
  const bool copy = (copy_keys || shared_) && key_bytes > 0;
  if (copy) next_keys_ = memory_.emplace_back(Bytes::Copy({next_keys_, key_bytes})).data();
  if (!copy || value_bytes > 0) memory_.push_back(frame.payload);
  return true;
}

PayloadDecoder::Outcome PayloadDecoder::Decode(const SentArrays& sent, SliceArrays& arrays) {
  const std::byte* const keys = std::exchange(next_keys_, next_keys_ + Padded(SentKeyBytes(sent)));
  const std::byte* const values =
      std::exchange(next_values_, next_values_ + Padded(SentValueBytes(sent)));
  const std::uint64_t size = PlainKeyBytes(sent) + sent.floats * sizeof(float);
  if (size > bytes_left_ || !Consistent(sent.keys)) return Outcome::kMalformed;
  bytes_left_ -= size;
  if (const Outcome outcome = DecodeKeys(sent, keys, arrays); outcome != Outcome::kDone) {
    return outcome;
  }
  if (sent.packed_value_bytes == 0) {
    arrays.values = {reinterpret_cast<const float*>(values), sent.floats};
    return Outcome::kDone;
  }
  // Packed values hold sizes and bitmaps, which must not change while they are read.
  const std::span packed(values, sent.packed_value_bytes);
  const Bytes copy = shared_ ? Bytes::Copy(packed) : Bytes();
  std::optional<Bytes> unpacked = Unpack(shared_ ? copy.span() : packed, sent.floats, UnpackValues);
  if (!unpacked) return Outcome::kMalformed;
  arrays.values = memory_.emplace_back(*std::move(unpacked)).As<float>();
  return Outcome::kDone;
}

PayloadDecoder::Outcome PayloadDecoder::DecodeKeys(const SentArrays& sent, const std::byte* start,
                                                   SliceArrays& arrays) {
  const SentKeys& how = sent.keys;
  if (how.of_pull != 0) {
    std::optional<KeptPulls::Taken> pull = pulls_.Take(connection_, how.of_pull);
    if (!pull) return Outcome::kKeysUnknown;
    arrays = {pull->slice.keys, pull->slice.numbers};
    if (std::exchange(last_pull_, pull->memory.get()) != pull->memory.get()) {
      memory_.emplace_back(std::move(pull->memory), nullptr, 0);
    }
  } else if (how.kept != 0) {
    const KeptArrays::Entry* list = lists_.Find(connection_, how.kept);
    if (list == nullptr) return Outcome::kKeysUnknown;
    if (list->bytes.size() != PlainKeyBytes(sent)) return Outcome::kMalformed;
    arrays.keys = memory_.emplace_back(list->bytes).As<Key>();
  } else if (how.packed_bytes != 0 || how.keep != 0) {
    const std::span bytes(start, SentKeyBytes(sent));
    const std::optional<Bytes> list =
        how.packed_bytes != 0 ? Unpack(bytes, sent.rows, UnpackKeys) : Bytes::Copy(bytes);
    if (!list) return Outcome::kMalformed;
    if (how.keep != 0) lists_.Put({connection_, how.keep, *list});
    arrays.keys = memory_.emplace_back(*list).As<Key>();
  } else {
    arrays.keys = {reinterpret_cast<const Key*>(start), PlainKeyBytes(sent) / sizeof(Key)};
  }
  return arrays.keys.size_bytes() == PlainKeyBytes(sent) ? Outcome::kDone : Outcome::kMalformed;
}

}  // namespace cr::server
