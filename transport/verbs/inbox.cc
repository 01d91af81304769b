#include "transport/verbs/inbox.h"

#include <algorithm>
#include <cstring>
#include <memory>

#include "transport/stream/frame_codec.h"
#include "transport/stream/verbs_counts.h"

namespace cr::transport {
namespace {

constexpr std::size_t kFrameBytesMax = sizeof(FramePrefix) + kHeaderBytesMax + kPayloadBytesMax;

Extent FirstExtent(std::span<const std::byte> extents) {
  Extent extent;
  std::memcpy(&extent, extents.data(), sizeof(extent));
  return extent;
}

Bytes AllocateIn(Arena* arena, std::size_t size) {
  const std::shared_ptr<std::byte> block = arena == nullptr ? nullptr : arena->Take(size);
  return block == nullptr ? Bytes() : Bytes(block, block.get(), size);
}

}  // namespace

void Inbox::AddData(std::uint32_t slot, std::span<const std::byte> body) {
  messages_.push_back({slot, body});
}

Status Inbox::AddLoan(std::uint32_t slot, std::span<const std::byte> body) {
  bool good = body.size() % sizeof(Extent) == 0;
  std::size_t size = 0;
  for (std::size_t at = 0; good && at < body.size(); at += sizeof(Extent)) {
    const Extent extent = FirstExtent(body.subspan(at));
    size += extent.size;
    good = extent.size > 0 && size <= kFrameBytesMax;
  }
  if (!good || size < sizeof(FramePrefix)) {
    return Fail(Code::kDataLoss, "the other end offered a malformed frame");
  }
  messages_.push_back({slot, body, size});
  ++fetches_left_;
  return Ok();
}

std::size_t Inbox::Read(std::span<std::byte> space, std::vector<std::uint32_t>& freed) {
  std::size_t filled = 0;
  while (!messages_.empty() && messages_.front().frame_size == 0) {
    Message& first = messages_.front();
    const std::size_t size = std::min(space.size() - filled, first.rest.size());
    std::copy_n(first.rest.data(), size, space.data() + filled);
    filled += size;
    first.rest = first.rest.subspan(size);
    if (!first.rest.empty()) break;
    freed.push_back(first.slot);
    messages_.pop_front();
  }
  Count(VerbsCount::kCopiedBytes, filled);
  return filled;
}

Bytes Inbox::TakeFrame(std::vector<std::uint32_t>& freed) {
  if (!frame_ready()) return {};
  Bytes frame = std::move(messages_.front().frame);
  freed.push_back(messages_.front().slot);
  messages_.pop_front();
  return frame;
}

std::optional<Inbox::Fetch> Inbox::NextFetch(Arena* arena, std::size_t slot_bytes) {
  const auto loan = std::ranges::find_if(
      messages_, [](const Message& message) { return message.begun < message.frame_size; });
  if (loan == messages_.end()) return std::nullopt;
  if (loan->frame.empty()) {
    loan->frame = AllocateIn(arena, loan->frame_size);
    loan->direct = !loan->frame.empty();
    if (!loan->direct && loan != messages_.begin()) return std::nullopt;
    if (!loan->direct) loan->frame = Buffer(loan->frame_size).Share();
  }
  const std::size_t size_max = loan->direct ? kFetchBytesMax : slot_bytes;
  if (size_max == 0) return std::nullopt;

  const Extent extent = FirstExtent(loan->rest);
  const auto size =
      static_cast<std::uint32_t>(std::min<std::size_t>(extent.size - loan->extent_begun, size_max));
  // The const_cast is safe, since nobody else sees the frame before it is taken.
  const Fetch fetch{{extent.address + loan->extent_begun, size, extent.key},
                    const_cast<std::byte*>(loan->frame.data()) + loan->begun,
                    loan->direct,
                    loan->begun + size == loan->frame_size};
  loan->begun += size;
  loan->extent_begun += size;
  if (loan->extent_begun == extent.size) {
    loan->rest = loan->rest.subspan(sizeof(Extent));
    loan->extent_begun = 0;
  }
  if (fetch.last) --fetches_left_;
  return fetch;
}

void Inbox::OnFetched(std::size_t size) {
  const auto loan = std::ranges::find_if(
      messages_, [](const Message& message) { return message.fetched < message.frame_size; });
  CR_CHECK(loan != messages_.end() && size <= loan->begun - loan->fetched);
  loan->fetched += size;
}

bool Inbox::frame_ready() const {
  if (messages_.empty()) return false;
  const Message& first = messages_.front();
  return first.frame_size > 0 && first.fetched == first.frame_size;
}

}  // namespace cr::transport
