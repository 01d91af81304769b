#include "core/base/bytes.h"

#include <algorithm>
#include <bit>

#include "core/base/arena.h"
#include "core/base/buffer_pool.h"

namespace cr {

Buffer::Buffer(std::size_t size) : size_(size) {
  if (size == 0) return;
  if (size < kPooledBytesMin) {
    auto words = std::make_shared_for_overwrite<std::uint64_t[]>(Padded(size) / kAlignment);
    auto* start = reinterpret_cast<std::byte*>(words.get());
    memory_ = std::shared_ptr<std::byte>(std::move(words), start);
    return;
  }
  memory_ = Arena::TakeFromPreferred(size);
  if (memory_ != nullptr) return;
  const std::size_t rounded = std::bit_ceil(size);
  memory_.reset(TakeFromPool(rounded),
                [rounded](std::byte* memory) { GiveToPool(memory, rounded); });
}

bool Buffer::Unshared() const {
  if (memory_.use_count() > 1) return false;
  // use_count() alone does not order another thread's last read before our next write. Dropping a
  // reference does.
  std::shared_ptr<std::byte>(memory_).reset();
  return true;
}

Bytes Bytes::Copy(std::span<const std::byte> bytes) {
  const Buffer buffer(bytes.size());
  std::copy(bytes.begin(), bytes.end(), buffer.data());
  return buffer.Share();
}

Bytes Bytes::Join(std::span<const Bytes> parts) {
  if (parts.size() == 1) return parts[0];
  std::size_t size = 0;
  for (const Bytes& part : parts) size += part.size();
  const Buffer buffer(size);
  std::byte* out = buffer.data();
  for (const Bytes& part : parts) out = std::copy_n(part.data(), part.size(), out);
  return buffer.Share();
}

void ByteWriter::Grow(std::size_t more) {
  Buffer larger(std::max({size_ + more, 2 * size_, std::size_t{256}}));
  std::copy_n(buffer_.data(), size_, larger.data());
  buffer_ = std::move(larger);
}

}  // namespace cr
