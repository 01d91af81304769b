#pragma once

#include <cstdint>
#include <optional>

#include "core/base/status.h"

namespace cr::transport {

// Wire values: never renumber.
enum class MessageKind : std::uint16_t { kData = 1, kCredit = 2, kEnd = 3, kLoan = 4 };

// Starts every SEND. Bytes of the stream follow kData, and extents kLoan. Both need credit, and
// count as data below.
struct MessageHeader {
  MessageKind kind;
  std::uint16_t credits;  // Data slots that the sender has posted again since it last said so.
  std::uint32_t reserved;
};

constexpr bool NeedsCredit(MessageKind kind) {
  return kind == MessageKind::kData || kind == MessageKind::kLoan;
}

// Decides when one end of a verbs connection may send, so that every SEND finds a posted receive
// and no send slot is overwritten while the device reads it. Makes no verbs calls.
class Credits {
 public:
  static constexpr std::uint32_t kDataSlots = 16;
  // Credit rides on data, and travels alone only in batches. A peer cannot earn a third batch
  // before it has taken in the first, so two spare slots suffice and need no credit of their own.
  static constexpr std::uint32_t kBatch = kDataSlots / 2;
  static constexpr std::uint32_t kReceiveSlots = kDataSlots + 2 + 1;  // The last is for kEnd.
  static constexpr std::uint32_t kSendSlots = 16;
  static constexpr std::uint32_t kSignalEvery = kSendSlots / 2;

  struct Ticket {
    MessageHeader header;
    std::uint64_t number;  // Counts sends. The slot to use is this modulo kSendSlots.
    bool signalled;
  };

  // For kCredit, whether one is due.
  bool CanSend(MessageKind kind) const;
  Ticket Send(MessageKind kind);
  // Takes a send slot for a READ to land in, and gives its number. The caller has the READ, or a
  // later one of the same list, signalled.
  bool slot_free() const { return sent_ - completed_ < kSendSlots; }
  std::uint64_t TakeSlot();
  // A signalled send has completed, and with it all before it.
  void OnCompleted(std::uint64_t number);

  // Fails if the peer has broken the rules. Unless the message is data, post its slot again before
  // the next Send.
  Status OnReceived(const MessageHeader& header);
  // In the order that their messages came, so that credit also says which loans are repaid.
  void OnDataSlotPosted();
  void OnLoanSlotPosted();

  // Whether the peer waits to hear that it has a loan back. Any message tells it; an empty kData if
  // there is no other.
  bool receipt_due() const { return receipt_due_; }
  // How many data messages we have sent, and how many of them the peer is done with.
  std::uint64_t data_sent() const { return data_sent_; }
  std::uint64_t data_repaid() const { return data_sent_ - (kDataSlots - ours_); }

  // Whether kEnd, and so all data, has reached the peer.
  bool delivered() const { return end_number_ && completed_ > *end_number_; }
  bool peer_ended() const { return peer_ended_; }

 private:
  std::uint32_t ours_ = kDataSlots;    // Data messages that we may send.
  std::uint32_t theirs_ = kDataSlots;  // Those that the peer may.
  std::uint32_t owed_ = 0;             // Slots posted again, of which the peer has not been told.
  bool receipt_due_ = false;
  std::uint64_t data_sent_ = 0;
  std::uint64_t sent_ = 0;
  std::uint64_t completed_ = 0;
  std::optional<std::uint64_t> end_number_;
  bool peer_ended_ = false;
};

}  // namespace cr::transport
