#include "transport/verbs/credits.h"

#include <utility>

#include "core/base/check.h"

namespace cr::transport {

bool Credits::CanSend(MessageKind kind) const {
  if (!slot_free()) return false;
  if (kind == MessageKind::kCredit) return owed_ >= kBatch && !peer_ended_;
  return !end_number_ && (kind == MessageKind::kEnd || ours_ > 0);
}

Credits::Ticket Credits::Send(MessageKind kind) {
  CR_CHECK(CanSend(kind));
  if (NeedsCredit(kind)) {
    --ours_;
    ++data_sent_;
  }
  receipt_due_ = false;
  if (kind == MessageKind::kEnd) end_number_ = sent_;
  theirs_ += owed_;
  const MessageHeader header{kind, static_cast<std::uint16_t>(std::exchange(owed_, 0))};
  const std::uint64_t number = sent_++;
  return {header, number, kind == MessageKind::kEnd || sent_ % kSignalEvery == 0};
}

std::uint64_t Credits::TakeSlot() {
  CR_CHECK(slot_free());
  return sent_++;
}

void Credits::OnCompleted(std::uint64_t number) {
  CR_CHECK(number >= completed_ && number < sent_);
  completed_ = number + 1;
}

Status Credits::OnReceived(const MessageHeader& header) {
  const bool allowed = (NeedsCredit(header.kind) && theirs_ > 0 && !peer_ended_) ||
                       (header.kind == MessageKind::kCredit && header.credits >= kBatch) ||
                       (header.kind == MessageKind::kEnd && !peer_ended_);
  if (!allowed || header.credits > kDataSlots - ours_) {
    return Fail(Code::kDataLoss, "the other end broke the rules of flow control");
  }
  ours_ += header.credits;
  if (NeedsCredit(header.kind)) --theirs_;
  if (header.kind == MessageKind::kEnd) peer_ended_ = true;
  return Ok();
}

void Credits::OnDataSlotPosted() {
  CR_CHECK(theirs_ + owed_ < kDataSlots);
  ++owed_;
}

void Credits::OnLoanSlotPosted() {
  OnDataSlotPosted();
  receipt_due_ = true;
}

}  // namespace cr::transport
