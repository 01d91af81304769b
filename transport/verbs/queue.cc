#include "transport/verbs/queue.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <utility>

#include "transport/stream/address.h"
#include "transport/stream/verbs_counts.h"
#include "transport/verbs/cards.h"

namespace cr::transport {
namespace {

constexpr std::uint32_t kSlots = Credits::kReceiveSlots + Credits::kSendSlots;
constexpr std::uint32_t kFetchesMax = 64;
// Fetches may use only half of the send slots, so that a long fetch cannot block all sends.
constexpr std::uint32_t kFetchSlotsMax = Credits::kSendSlots / 2;
constexpr std::uint32_t kCompletionsMax = kSlots + kFetchesMax;
static_assert(sizeof(MessageHeader) + Loans::kExtentsMax * sizeof(Extent) <= kSlotBytesMin);

// These bits mark a work request's id. The other bits are a receive's slot, or the number of a
// fetch or a send.
constexpr std::uint64_t kReceiveBit = std::uint64_t{1} << 63;
constexpr std::uint64_t kFetchBit = std::uint64_t{1} << 62;

ibv_sge PartAt(const std::byte* start, std::size_t size, const ibv_mr& registration) {
  return {reinterpret_cast<std::uintptr_t>(start), static_cast<std::uint32_t>(size),
          registration.lkey};
}

// Devices keep their queues in locked memory too, so any step may run into the limit.
Status SetupFailure(std::string_view action, int error, std::size_t pool_bytes,
                    std::size_t arena_bytes) {
  if (!IsOverLockLimit(error)) return VerbsFailure(action, error);
  return Fail(
      Code::kFailedPrecondition,
      "out of locked memory: each connection needs {} KiB, and this process may lock {} "
      "KiB in all{}; raise `ulimit -l` (LimitMEMLOCK under systemd)",
      pool_bytes / kKiB, LockedBytesMax() / kKiB,
      arena_bytes == 0 ? "" : fmt::format(", of which payloads have {}", arena_bytes / kKiB));
}

}  // namespace

std::uint32_t AffordableSlotBytes() {
  return LockedBytesMax() >= 1024 * kMiB ? 8 * kSlotBytesMin : kSlotBytesMin;
}

// Work requests that are posted in one call.
class VerbsQueue::Batch {
 public:
  ibv_send_wr& Add(std::uint64_t id, ibv_wr_opcode opcode, const ibv_sge& part) {
    CR_CHECK(size_ < requests_.size());
    parts_[size_] = part;
    requests_[size_] = {.wr_id = id, .sg_list = &parts_[size_], .num_sge = 1, .opcode = opcode};
    if (size_ > 0) requests_[size_ - 1].next = &requests_[size_];
    return requests_[size_++];
  }

  std::span<ibv_send_wr> requests() { return std::span(requests_).first(size_); }

 private:
  static constexpr std::size_t kSizeMax = std::max(kFetchesMax, Credits::kSendSlots);

  std::array<ibv_sge, kSizeMax> parts_;
  std::array<ibv_send_wr, kSizeMax> requests_;
  std::size_t size_ = 0;
};

void VerbsQueue::Unmap::operator()(std::byte* memory) const { munmap(memory, size); }

Result<std::unique_ptr<VerbsQueue>> VerbsQueue::Create(rdma_cm_id& id, std::uint32_t slot_bytes) {
  std::unique_ptr<VerbsQueue> queue(new VerbsQueue(id, slot_bytes));
  CR_RETURN_IF_ERROR(queue->Open());
  return queue;
}

// Flushed requests need no draining: they could only land in this connection's completion queue.
// Once the queue pair is destroyed, the device is done with the pool, the loans and the fetched
// frames.
VerbsQueue::~VerbsQueue() {
  if (id_.qp != nullptr) Rdma().destroy_qp(&id_);
}

Status VerbsQueue::Open() {
  const std::size_t size = std::size_t{kSlots} * slot_bytes_;
  const auto failure = [&](std::string_view action, int error) {
    return SetupFailure(action, error, size, memory_->arena_bytes());
  };
  const Result<ibv_pd*> domain = memory_->Domain(*id_.verbs);
  if (!domain.ok()) return domain.status();
  channel_.reset(Rdma().create_comp_channel(id_.verbs));
  if (channel_ == nullptr) return VerbsFailure("create a completion channel", errno);
  SetNonBlocking(channel_->fd);
  completions_.reset(Rdma().create_cq(id_.verbs, kCompletionsMax, nullptr, channel_.get(), 0));
  if (completions_ == nullptr) return failure("create a completion queue", errno);

  ibv_qp_init_attr shape{.send_cq = completions_.get(),
                         .recv_cq = completions_.get(),
                         .cap = {.max_send_wr = Credits::kSendSlots + kFetchesMax,
                                 .max_recv_wr = Credits::kReceiveSlots,
                                 .max_send_sge = 1,
                                 .max_recv_sge = 1},
                         .qp_type = IBV_QPT_RC};
  if (const int error = CreateQueuePair(id_, **domain, shape); error != 0) {
    return failure("create a queue pair", error);
  }
  inline_bytes_max_ = shape.cap.max_inline_data;

  // The pool has pages of its own, kept out of forks: copy-on-write would leave the device with
  // stale pages.
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return VerbsFailure("allocate buffers", errno);
  pool_ = {static_cast<std::byte*>(memory), Unmap{size}};
  if (madvise(memory, size, MADV_DONTFORK) != 0) return VerbsFailure("protect buffers", errno);
  registration_ = RegisterMemory(**domain, memory, size, reinterpret_cast<std::uintptr_t>(memory),
                                 IBV_ACCESS_LOCAL_WRITE);
  if (registration_ == nullptr) return failure("register memory", errno);

  for (std::uint32_t slot = 0; slot < Credits::kReceiveSlots; ++slot) freed_.push_back(slot);
  PostReceives();
  return failure_;
}

void VerbsQueue::SetPeer(std::uint32_t slot_bytes, bool fetches) {
  message_bytes_max_ = std::min(slot_bytes_, slot_bytes);
  one_sided_ = fetches;
}

bool VerbsQueue::Poll() {
  // The array is as large as the completion queue, so one call empties that.
  std::array<ibv_wc, kCompletionsMax> found;
  const int count = ibv_poll_cq(completions_.get(), found.size(), found.data());
  if (count < 0) failure_.Update(VerbsFailure("poll a completion queue", EIO));
  for (int i = 0; i < count; ++i) failure_.Update(OnCompletion(found[i]));
  PostReceives();
  SendControl();
  return count > 0 || !failure_.ok();
}

void VerbsQueue::AskForEvent() {
  if (std::exchange(event_asked_, true)) return;
  if (const int error = ibv_req_notify_cq(completions_.get(), 0); error != 0) {
    failure_.Update(VerbsFailure("arm a completion queue", error));
  }
}

void VerbsQueue::TakeEvent() {
  // A request for notification fires once, so at most one event is waiting.
  ibv_cq* queue = nullptr;
  void* context = nullptr;
  if (Rdma().get_cq_event(channel_.get(), &queue, &context) == 0) {
    Rdma().ack_cq_events(queue, 1);
    event_asked_ = false;
  } else if (errno != EAGAIN && errno != EINTR) {
    failure_.Update(VerbsFailure("read a completion event", errno));
  }
}

std::size_t VerbsQueue::Read(std::span<std::byte> space) {
  const std::size_t size = inbox_.Read(space, freed_);
  OnFreed(/*loans=*/false);
  return size;
}

Bytes VerbsQueue::TakeFrame() {
  Bytes frame = inbox_.TakeFrame(freed_);
  OnFreed(/*loans=*/true);
  StartFetches();
  return frame;
}

std::size_t VerbsQueue::Write(const SendQueue& queue) {
  CR_CHECK(message_bytes_max_ >= kSlotBytesMin);
  const std::size_t body_bytes_max = message_bytes_max_ - sizeof(MessageHeader);
  Batch batch;
  SendQueue::Reader reader(queue);
  while (!reader.done() && failure_.ok() && credits_.CanSend(MessageKind::kData)) {
    const bool lends = one_sided_ && !loans_forbidden_;
    if (lends && reader.bulk_size() > 0 && AddLoan(batch, reader)) continue;
    const std::size_t size = std::min(body_bytes_max, reader.plain_size());
    reader.Copy(AddSend(batch, MessageKind::kData, size), size);
    Count(VerbsCount::kCopiedBytes, size);
  }
  Post(batch);
  return reader.taken();
}

void VerbsQueue::SendReceipt() {
  if (!credits_.receipt_due() || !failure_.ok() || !credits_.CanSend(MessageKind::kData)) return;
  Batch batch;
  AddSend(batch, MessageKind::kData, 0);
  Post(batch);
}

void VerbsQueue::Shutdown() {
  shut_down_ = true;
  SendControl();
}

std::byte* VerbsQueue::ReceiveSlot(std::uint32_t slot) const {
  return pool_.get() + std::size_t{slot} * slot_bytes_;
}

std::byte* VerbsQueue::SendSlot(std::uint64_t number) const {
  return pool_.get() + (Credits::kReceiveSlots + number % Credits::kSendSlots) * slot_bytes_;
}

const Region* VerbsQueue::NeedArena() {
  if (!arena_) arena_ = memory_->Register(*id_.qp->pd);
  return *arena_;
}

void VerbsQueue::PostReceives() {
  if (!freed_.empty() && failure_.ok()) {
    std::array<ibv_sge, Credits::kReceiveSlots> parts;
    std::array<ibv_recv_wr, Credits::kReceiveSlots> receives;
    CR_CHECK(freed_.size() <= receives.size());
    for (std::size_t i = 0; i < freed_.size(); ++i) {
      parts[i] = PartAt(ReceiveSlot(freed_[i]), slot_bytes_, *registration_);
      receives[i] = {.wr_id = kReceiveBit | freed_[i], .sg_list = &parts[i], .num_sge = 1};
      if (i > 0) receives[i - 1].next = &receives[i];
    }
    ibv_recv_wr* failed = nullptr;
    if (const int error = ibv_post_recv(id_.qp, receives.data(), &failed); error != 0) {
      failure_ = VerbsFailure("post a receive", error);
    }
  }
  freed_.clear();
}

void VerbsQueue::OnFreed(bool loans) {
  if (freed_.empty()) return;
  for (std::size_t i = 0; i < freed_.size(); ++i) {
    loans ? credits_.OnLoanSlotPosted() : credits_.OnDataSlotPosted();
  }
  PostReceives();
  SendControl();
}

std::byte* VerbsQueue::AddSend(Batch& batch, MessageKind kind, std::size_t size) {
  const Credits::Ticket ticket = credits_.Send(kind);
  std::byte* const slot = SendSlot(ticket.number);
  std::memcpy(slot, &ticket.header, sizeof(MessageHeader));
  ibv_send_wr& send = batch.Add(ticket.number, IBV_WR_SEND,
                                PartAt(slot, sizeof(MessageHeader) + size, *registration_));
  if (ticket.signalled) send.send_flags = IBV_SEND_SIGNALED;
  if (sizeof(MessageHeader) + size <= inline_bytes_max_) send.send_flags |= IBV_SEND_INLINE;
  return slot + sizeof(MessageHeader);
}

bool VerbsQueue::AddLoan(Batch& batch, SendQueue::Reader& reader) {
  const Region* region = NeedArena();
  if (region == nullptr) return false;
  const std::vector<Extent> extents = loans_.Lend(reader, *region, credits_.data_sent());
  if (extents.empty()) {
    memory_->NoteFull();
    return false;
  }
  const std::size_t size = extents.size() * sizeof(Extent);
  std::memcpy(AddSend(batch, MessageKind::kLoan, size), extents.data(), size);
  return true;
}

// A list that fails midway leaves a gap, and so ends the connection like any other failure.
void VerbsQueue::Post(Batch& batch) {
  const std::span<ibv_send_wr> requests = batch.requests();
  if (requests.empty()) return;
  ibv_send_wr* failed = nullptr;
  if (const int error = ibv_post_send(id_.qp, requests.data(), &failed); error != 0) {
    failure_ = VerbsFailure("post a send", error);
  }
  Count(VerbsCount::kPosts, 1);
  Count(requests[0].opcode == IBV_WR_SEND ? VerbsCount::kSends : VerbsCount::kReads,
        requests.size());
  Count(VerbsCount::kSignalled, std::ranges::count_if(requests, [](const ibv_send_wr& request) {
          return (request.send_flags & IBV_SEND_SIGNALED) != 0;
        }));
}

void VerbsQueue::SendControl() {
  Batch batch;
  for (const MessageKind kind : {MessageKind::kEnd, MessageKind::kCredit}) {
    const bool wanted = kind != MessageKind::kEnd || shut_down_;
    if (wanted && failure_.ok() && credits_.CanSend(kind)) AddSend(batch, kind, 0);
  }
  Post(batch);
}

void VerbsQueue::StartFetches() {
  if (!inbox_.fetches_left() || !failure_.ok()) return;
  if (loans_forbidden_) {
    failure_ =
        Fail(Code::kDataLoss, "the other end lent a frame on a read-only or encrypted connection");
    return;
  }
  const Region* region = NeedArena();
  Batch batch;
  while (fetches_.size() < kFetchesMax) {
    const bool slot_free = fetch_slots_ < kFetchSlotsMax && credits_.slot_free();
    const std::optional<Inbox::Fetch> next =
        inbox_.NextFetch(region == nullptr ? nullptr : region->arena, slot_free ? slot_bytes_ : 0);
    if (!next) break;
    const std::uint64_t number = fetches_done_ + fetches_.size();
    Fetch& fetch = fetches_.emplace_back(Fetch{*next});
    ibv_sge target;
    if (next->direct) {
      target = {region->AddressOf(next->to), next->from.size, region->local_key};
    } else {
      fetch.slot_number = credits_.TakeSlot();
      ++fetch_slots_;
      target = PartAt(SendSlot(*fetch.slot_number), next->from.size, *registration_);
      if (next->last) memory_->NoteFull();
    }
    ibv_send_wr& read = batch.Add(kFetchBit | number, IBV_WR_RDMA_READ, target);
    read.wr.rdma = {next->from.address, next->from.key};
    if (next->last) read.send_flags = IBV_SEND_SIGNALED;
  }
  if (!batch.requests().empty()) batch.requests().back().send_flags = IBV_SEND_SIGNALED;
  Post(batch);
}

Status VerbsQueue::OnCompletion(const ibv_wc& completion) {
  if (completion.status != IBV_WC_SUCCESS) {
    return Fail(Code::kUnavailable, "the RDMA device reports: {}",
                Rdma().wc_status_str(completion.status));
  }
  if ((completion.wr_id & kReceiveBit) != 0) {
    return OnMessage(static_cast<std::uint32_t>(completion.wr_id), completion);
  }
  if ((completion.wr_id & kFetchBit) != 0) {
    OnFetched(completion.wr_id & ~kFetchBit);
  } else {
    credits_.OnCompleted(completion.wr_id);
  }
  return Ok();
}

Status VerbsQueue::OnMessage(std::uint32_t slot, const ibv_wc& completion) {
  // Messages after an invalid one are ignored, since the stream would have a gap.
  if (std::exchange(broken_, true)) return Ok();
  MessageHeader header{};
  std::memcpy(&header, ReceiveSlot(slot), sizeof(header));
  if (completion.opcode != IBV_WC_RECV || completion.byte_len < sizeof(header) ||
      (completion.byte_len > sizeof(header) && !NeedsCredit(header.kind))) {
    return Fail(Code::kDataLoss, "the other end sent a malformed message");
  }
  CR_RETURN_IF_ERROR(credits_.OnReceived(header));
  loans_.OnReturned(credits_.data_returned());

  const auto body = std::span(ReceiveSlot(slot), completion.byte_len).subspan(sizeof(header));
  if (header.kind == MessageKind::kData) {
    inbox_.AddData(slot, body);
  } else if (header.kind == MessageKind::kLoan) {
    CR_RETURN_IF_ERROR(inbox_.AddLoan(slot, body));
  } else {
    freed_.push_back(slot);
  }
  broken_ = false;
  return Ok();
}

// Completes the fetch `number`, and all earlier ones.
void VerbsQueue::OnFetched(std::uint64_t number) {
  CR_CHECK(number - fetches_done_ < fetches_.size());
  for (; fetches_done_ <= number; ++fetches_done_) {
    const auto [part, slot_number] = fetches_.front();
    fetches_.pop_front();
    if (slot_number) {
      std::memcpy(part.to, SendSlot(*slot_number), part.from.size);
      Count(VerbsCount::kCopiedBytes, part.from.size);
      credits_.OnCompleted(*slot_number);
      --fetch_slots_;
    }
    Count(VerbsCount::kReadBytes, part.from.size);
    inbox_.OnFetched(part.from.size);
  }
}

}  // namespace cr::transport
