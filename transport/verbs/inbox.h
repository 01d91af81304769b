#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "core/base/arena.h"
#include "core/base/bytes.h"
#include "core/base/limits.h"
#include "core/base/status.h"
#include "transport/verbs/loans.h"

namespace cr::transport {

// The messages that hold receive slots, in order: bytes to copy out, and loans whose frames have to
// be fetched. Slots come free in that order too. Trusts no message, and makes no verbs calls.
class Inbox {
 public:
  static constexpr std::size_t kFetchBytesMax = kMiB;

  struct Fetch {
    Extent from;
    std::byte* to;  // Stays valid until the frame is taken.
    bool direct;    // Whether `to` is in the arena. If not, the bytes have to pass through a slot.
    bool last;      // Of its frame.
  };

  // `body` stays valid until its slot comes free.
  void AddData(std::uint32_t slot, std::span<const std::byte> body);
  Status AddLoan(std::uint32_t slot, std::span<const std::byte> body);

  // Stops at a loan. These append the slots that come free to `freed`.
  std::size_t Read(std::span<std::byte> space, std::vector<std::uint32_t>& freed);
  Bytes TakeFrame(std::vector<std::uint32_t>& freed);

  // The next to begin. One that is not direct has at most `slot_bytes`, and needs that not zero.
  // A frame for which `arena`, which may be null, has no room waits until it is first in line, and
  // then gets ordinary memory: so a full arena stops nothing, and a peer cannot make us hold much.
  std::optional<Fetch> NextFetch(Arena* arena, std::size_t slot_bytes);
  // They end in the order that they began.
  void OnFetched(std::size_t size);

  bool empty() const { return messages_.empty(); }
  bool frame_ready() const;
  bool fetches_left() const { return fetches_left_ > 0; }

 private:
  struct Message {
    std::uint32_t slot;
    std::span<const std::byte> rest;  // The bytes not yet read, or the extents not yet fetched.
    // The others are for a loan.
    std::size_t frame_size = 0;
    Bytes frame;  // Once fetching has begun.
    bool direct = false;
    std::uint32_t extent_begun = 0;  // Bytes of the first extent in `rest`.
    std::size_t begun = 0;
    std::size_t fetched = 0;
  };

  std::deque<Message> messages_;
  std::size_t fetches_left_ = 0;  // Loans with a part that is not yet begun.
};

}  // namespace cr::transport
