#include "transport/shared_memory/ring.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

namespace cr::transport::shared_memory {
namespace {

Status Damaged() { return {Code::kDataLoss, "the counts in shared memory are damaged"}; }

}  // namespace

Result<std::size_t> RingWriter::Write(const SendQueue& queue) {
  const std::uint64_t unread = written_ - counters_.read;
  if (unread > kRingBytes) return Damaged();
  if (unread == 0) {
    origin_ = written_;
    counters_.origin.store(origin_, std::memory_order_relaxed);
  }
  const std::size_t size = std::min<std::size_t>(queue.size(), kRingBytes - unread);
  if (size == 0) return 0;
  const std::size_t start = (written_ - origin_) % kRingBytes;
  const std::size_t before_end = std::min(size, kRingBytes - start);
  SendQueue::Reader reader(queue);
  reader.Copy(ring_ + start, before_end);
  reader.Copy(ring_, size - before_end);
  touched_ = std::max(touched_, start + before_end);
  written_ += size;
  counters_.written = written_;
  return size;
}

void RingWriter::Trim() {
  const std::size_t kept = WholePages(1);
  if (touched_ <= kept || counters_.read != written_) return;
  madvise(ring_ + kept, kRingBytes - kept, MADV_REMOVE);
  touched_ = 0;
}

Result<std::size_t> RingReader::Read(std::span<std::byte> space) {
  const std::uint64_t unread = counters_.written - read_;
  if (unread > kRingBytes) return Damaged();
  const std::size_t size = std::min<std::size_t>(space.size(), unread);
  if (size == 0) return 0;
  // The origin stays while bytes are unread. Whatever its value, `start` lies within the ring.
  const std::size_t start = (read_ - counters_.origin.load(std::memory_order_relaxed)) % kRingBytes;
  const std::size_t before_end = std::min(size, kRingBytes - start);
  std::memcpy(space.data(), ring_ + start, before_end);
  std::memcpy(space.data() + before_end, ring_, size - before_end);
  read_ += size;
  counters_.read = read_;
  return size;
}

}  // namespace cr::transport::shared_memory
