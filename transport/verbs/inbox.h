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

// Queues the messages that hold receive slots, in order: bytes to copy out, and loans whose frames
// must be fetched. Slots are freed in that order too. The inbox trusts no message, and makes no
// verbs calls.
class Inbox {
 public:
  static constexpr std::size_t kFetchBytesMax = kMiB;

  struct Fetch {
    Extent from;
    std::byte* to;  // Stays valid until the frame is taken.
    bool direct;    // Whether `to` is in the arena. If not, the bytes must pass through a slot.
    bool last;      // Whether this fetch completes its frame.
  };

  // `body` must stay valid until its slot is freed.
  void AddData(std::uint32_t slot, std::span<const std::byte> body);
  Status AddLoan(std::uint32_t slot, std::span<const std::byte> body);

  // Read stops at a loan. Both calls append the slots that they free to `freed`.
  std::size_t Read(std::span<std::byte> space, std::vector<std::uint32_t>& freed);
  Bytes TakeFrame(std::vector<std::uint32_t>& freed);

  // Returns the next fetch to begin. An indirect fetch has at most `slot_bytes`, and waits if that
  // is zero. A frame that does not fit `arena`, which may be null, waits until it is first in line
  // and then gets ordinary memory. So a full arena blocks nothing, and a peer cannot make this
  // process allocate more than one such frame.
  std::optional<Fetch> NextFetch(Arena* arena, std::size_t slot_bytes);
  // Fetches must complete in the order in which they began.
  void OnFetched(std::size_t size);

  bool empty() const { return messages_.empty(); }
  bool frame_ready() const;
  bool fetches_left() const { return fetches_left_ > 0; }

 private:
  struct Message {
    std::uint32_t slot;
    std::span<const std::byte> rest;  // The bytes not yet read, or the extents not yet fetched.
    // The remaining fields are only for a loan.
    std::size_t frame_size = 0;
    Bytes frame;  // Allocated when fetching begins.
    bool direct = false;
    // The bytes already requested of the first extent in `rest`.
    std::uint32_t extent_begun = 0;
    std::size_t begun = 0;
    std::size_t fetched = 0;
  };

  std::deque<Message> messages_;
  std::size_t fetches_left_ = 0;  // The number of loans with a part that is not yet requested.
};

}  // namespace cr::transport
