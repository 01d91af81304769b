#include "server/frontend/payload_decoder.h"

#include <memory>
#include <utility>

#include "core/filters/packing.h"

namespace cr::server {
namespace {

std::size_t PlainBytes(const SentKeys& keys) { return keys.run ? 0 : keys.rows * sizeof(Key); }
std::size_t PlainBytes(const SentValues& values) { return values.count * sizeof(float); }

std::size_t SentBytes(const SentKeys& keys) {
  if (keys.kept != 0) return 0;
  return keys.packed_bytes != 0 ? keys.packed_bytes : PlainBytes(keys);
}

std::size_t SentBytes(const SentValues& values) {
  return values.packed_bytes != 0 ? values.packed_bytes : PlainBytes(values);
}

template <typename T>
std::span<const T> View(const Bytes& bytes) {
  return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
}

// Replaces a packed array with the `count` items that it holds.
template <typename T>
bool Unpack(Bytes& array, std::size_t count,
            bool (*unpack)(std::span<const std::byte>, std::span<T>)) {
  const Buffer buffer(count * sizeof(T));
  if (!unpack(array.span(), {reinterpret_cast<T*>(buffer.data()), count})) return false;
  array = buffer.Share();
  return true;
}

}  // namespace

void PayloadDecoder::Skip(const SentKeys& keys, const SentValues& values, ByteReader& reader) {
  reader.GetArray<std::byte>(SentBytes(keys));
  reader.GetArray<std::byte>(SentBytes(values));
}

Bytes PayloadDecoder::NextArray(std::size_t size) {
  const std::size_t offset = reader_.offset();
  return payload_.Slice(offset, reader_.GetArray<std::byte>(size).size());
}

PayloadDecoder::Outcome PayloadDecoder::Decode(const SentKeys& sent_keys,
                                               const SentValues& sent_values, Keys& keys,
                                               std::span<const float>& values, Bytes& memory) {
  if ((sent_keys.kept | sent_keys.keep | sent_keys.packed_bytes | sent_values.packed_bytes) == 0) {
    keys = sent_keys.run ? Keys::Consecutive(sent_keys.first_key, sent_keys.rows)
                         : Keys::List(reader_.GetArray<Key>(sent_keys.rows));
    values = reader_.GetArray<float>(sent_values.count);
    memory = payload_;
    return reader_.ok() ? Outcome::kDone : Outcome::kMalformed;
  }
  Bytes key_bytes = NextArray(SentBytes(sent_keys));
  Bytes value_bytes = NextArray(SentBytes(sent_values));
  const std::size_t size = PlainBytes(sent_keys) + PlainBytes(sent_values);
  const bool list_given = sent_keys.keep != 0 || sent_keys.packed_bytes != 0;
  if (!reader_.ok() || size > bytes_left_ || (sent_keys.kept != 0 && list_given) ||
      (sent_keys.run && (sent_keys.kept != 0 || list_given))) {
    return Outcome::kMalformed;
  }
  bytes_left_ -= size;

  if (sent_keys.kept != 0) {
    const KeptArrays::Entry* entry = kept_.Find(connection_, sent_keys.kept);
    if (entry == nullptr) return Outcome::kKeysUnknown;
    if (entry->bytes.size() != PlainBytes(sent_keys)) return Outcome::kMalformed;
    key_bytes = entry->bytes;
  } else if (sent_keys.packed_bytes != 0) {
    if (!Unpack(key_bytes, sent_keys.rows, UnpackKeys)) return Outcome::kMalformed;
  } else if (sent_keys.keep != 0) {
    key_bytes = Bytes::Copy(key_bytes.span());
  }
  if (sent_keys.keep != 0) kept_.Put({connection_, sent_keys.keep, key_bytes});
  if (sent_values.packed_bytes != 0 && !Unpack(value_bytes, sent_values.count, UnpackValues)) {
    return Outcome::kMalformed;
  }

  keys = sent_keys.run ? Keys::Consecutive(sent_keys.first_key, sent_keys.rows)
                       : Keys::List(View<Key>(key_bytes));
  values = View<float>(value_bytes);
  memory = {std::make_shared<std::pair<Bytes, Bytes>>(std::move(key_bytes), std::move(value_bytes)),
            nullptr, 0};
  return Outcome::kDone;
}

}  // namespace cr::server
