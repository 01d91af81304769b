#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/base/bytes.h"
#include "core/base/limits.h"
#include "transport/stream/send_queue.h"
#include "transport/verbs/credits.h"
#include "transport/verbs/inbox.h"
#include "transport/verbs/library.h"
#include "transport/verbs/loans.h"
#include "transport/verbs/memory.h"

namespace cr::transport {

inline constexpr std::uint32_t kSlotBytesMin = 4 * kKiB;
// Returns how large a slot this process can afford under its limit on locked memory.
std::uint32_t AffordableSlotBytes();

// The data path of one verbs connection: a queue pair, its own completion queue, and one registered
// pool of send and receive slots. SEND copies bytes through those slots. A bulk frame is only
// offered there, and its receiver fetches it by READ from arena to arena.
class VerbsQueue {
 public:
  // Creates the queue pair of `id`, and posts all receives. `id` must outlive the queue.
  static Result<std::unique_ptr<VerbsQueue>> Create(rdma_cm_id& id, std::uint32_t slot_bytes);
  VerbsQueue(const VerbsQueue&) = delete;
  VerbsQueue& operator=(const VerbsQueue&) = delete;
  ~VerbsQueue();

  // Call this before the first Write.
  void SetPeer(std::uint32_t slot_bytes, bool fetches);
  // Call this before the first frame. Nothing is then lent, so the peer never learns the arena's
  // address, and a loan from the peer is a failure.
  void ForbidLoans() { loans_forbidden_ = true; }

  // Handles the completions, and returns whether there was any, or a failure.
  bool Poll();
  // Makes the descriptor readable on the next completion; earlier ones need a Poll. Once the
  // descriptor is readable, call TakeEvent.
  void AskForEvent();
  int descriptor() const { return channel_->fd; }
  void TakeEvent();

  // Read and TakeFrame return what Poll has received, even after a failure. Only TakeFrame starts
  // fetches.
  std::size_t Read(std::span<std::byte> space);
  Bytes TakeFrame();
  std::size_t Write(const SendQueue& queue);
  // Tells the peer that its loans are returned, if it is waiting for that.
  void SendReceipt();
  void Shutdown();

  bool frame_ready() const { return inbox_.frame_ready(); }
  // Whether all that the peer will ever send has been read.
  bool ended() const { return credits_.peer_ended() && inbox_.empty(); }
  bool delivered() const { return credits_.delivered() && loans_.empty(); }
  // Returns the first failure, after which nothing more is posted.
  const Status& failure() const { return failure_; }

 private:
  class Batch;
  struct Fetch {
    Inbox::Fetch part;
    std::optional<std::uint64_t> slot_number;  // The send slot that an indirect fetch lands in.
  };
  struct Unmap {
    std::size_t size;
    void operator()(std::byte* memory) const;
  };

  VerbsQueue(rdma_cm_id& id, std::uint32_t slot_bytes) : id_(id), slot_bytes_(slot_bytes) {}
  Status Open();

  std::byte* ReceiveSlot(std::uint32_t slot) const;
  std::byte* SendSlot(std::uint64_t number) const;
  // Returns the arena, registering it if need be, or null if there is none.
  const Region* NeedArena();

  // Posts the slots in freed_.
  void PostReceives();
  // Posts the slots in freed_, and records that the peer is owed credit for them.
  void OnFreed(bool loans);
  // Adds a SEND of `size` bytes, and returns where the caller must put them.
  std::byte* AddSend(Batch& batch, MessageKind kind, std::size_t size);
  bool AddLoan(Batch& batch, SendQueue::Reader& reader);
  void Post(Batch& batch);
  void SendControl();
  void StartFetches();

  Status OnCompletion(const ibv_wc& completion);
  Status OnMessage(std::uint32_t slot, const ibv_wc& completion);
  void OnFetched(std::uint64_t number);

  rdma_cm_id& id_;
  std::uint32_t slot_bytes_;
  std::uint32_t message_bytes_max_ = 0;
  std::uint32_t inline_bytes_max_ = 0;
  bool one_sided_ = false;
  bool loans_forbidden_ = false;
  // The order matters: these are destroyed from last to first. Like all memory that the device
  // reads or writes, they must outlive the queue pair.
  std::shared_ptr<VerbsMemory> memory_ = VerbsMemory::Get();
  std::unique_ptr<std::byte, Unmap> pool_;
  VerbsPtr<ibv_mr> registration_;
  VerbsPtr<ibv_comp_channel> channel_;
  VerbsPtr<ibv_cq> completions_;
  std::optional<const Region*> arena_;  // Set by the first NeedArena.

  Credits credits_;
  Loans loans_;
  Inbox inbox_;
  std::deque<Fetch> fetches_;  // The fetches that are posted, and not yet complete.
  std::uint64_t fetches_done_ = 0;
  std::uint32_t fetch_slots_ = 0;  // The send slots that those fetches hold.
  std::vector<std::uint32_t> freed_;
  bool event_asked_ = false;
  bool broken_ = false;  // Whether a message has violated the protocol.
  bool shut_down_ = false;
  Status failure_;
};

}  // namespace cr::transport
