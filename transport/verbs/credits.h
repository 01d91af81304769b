#pragma once

#include <cstdint>
#include <optional>

#include "core/base/status.h"

namespace cr::transport {

// These values go on the wire, and must never be renumbered.
enum class MessageKind : std::uint16_t { kData = 1, kCredit = 2, kEnd = 3, kLoan = 4 };

// The header starts every SEND. Stream bytes follow kData, and extents follow kLoan. Both kinds
// need credit, and count as data below.
struct MessageHeader {
  MessageKind kind;
  std::uint16_t credits;  // The data slots that the sender has reposted since its last message.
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
  // Credit is piggybacked on data, and is sent alone only in batches. A peer cannot earn a third
  // batch before it has received the first, so two spare slots suffice and need no credit of their
  // own.
  static constexpr std::uint32_t kBatch = kDataSlots / 2;
  // The last slot is for kEnd.
  static constexpr std::uint32_t kReceiveSlots = kDataSlots + 2 + 1;
  static constexpr std::uint32_t kSendSlots = 16;
  static constexpr std::uint32_t kSignalEvery = kSendSlots / 2;

  struct Ticket {
    MessageHeader header;
    std::uint64_t number;  // Counts sends. The slot to use is this modulo kSendSlots.
    bool signalled;
  };

  // Whether a message of this kind may be sent now. For kCredit, that also means that one is due.
  bool CanSend(MessageKind kind) const;
  Ticket Send(MessageKind kind);
  // TakeSlot takes a send slot for a READ to land in, and returns its number. The caller must have
  // that READ, or a later one of the same list, signalled.
  bool slot_free() const { return sent_ - completed_ < kSendSlots; }
  std::uint64_t TakeSlot();
  // Reports that a signalled send has completed, which implies that all earlier ones have.
  void OnCompleted(std::uint64_t number);

  // Fails if the peer has violated flow control. Unless the message is data, the caller must repost
  // its slot before the next Send.
  Status OnReceived(const MessageHeader& header);
  // Call these in the order in which the messages came, so that credit also tells the peer which
  // loans are returned.
  void OnDataSlotPosted();
  void OnLoanSlotPosted();

  // Whether the peer waits to hear that a loan is returned. Any message tells it so; send an empty
  // kData if there is no other.
  bool receipt_due() const { return receipt_due_; }
  // These count the data messages sent, and those of them that the peer is done with.
  std::uint64_t data_sent() const { return data_sent_; }
  std::uint64_t data_returned() const { return data_sent_ - (kDataSlots - ours_); }

  // Whether kEnd, and so all data, has reached the peer.
  bool delivered() const { return end_number_ && completed_ > *end_number_; }
  bool peer_ended() const { return peer_ended_; }

 private:
  std::uint32_t ours_ = kDataSlots;    // The data messages that this end may send.
  std::uint32_t theirs_ = kDataSlots;  // The data messages that the peer may send.
  std::uint32_t owed_ = 0;             // The reposted slots of which the peer has not been told.
  bool receipt_due_ = false;
  std::uint64_t data_sent_ = 0;
  std::uint64_t sent_ = 0;
  std::uint64_t completed_ = 0;
  std::optional<std::uint64_t> end_number_;
  bool peer_ended_ = false;
};

}  // namespace cr::transport
