#include "transport/verbs/verbs_stream.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <optional>

#include "core/base/limits.h"
#include "transport/stream/reactor.h"
#include "transport/verbs/cards.h"
#include "transport/verbs/queue.h"

namespace cr::transport {
namespace {

constexpr int kResolveTimeoutMs = 2000;
constexpr std::array<char, 4> kMagic{'C', 'R', 'V', 'B'};
constexpr std::uint32_t kFetchesFeature = 1;  // Bulk frames may be lent to this end.

// The private data of a connection request, and of the acceptance or rejection that answers it.
struct Offer {
  std::array<char, 4> magic = kMagic;
  std::uint32_t version = kProtocolVersion;
  std::uint32_t slot_bytes = 0;  // The size of the sender's receive slots. Zero in a rejection.
  std::uint32_t features = 0;    // Unknown features are ignored, so later releases can add more.
};

Offer OfferIn(const rdma_cm_event& event) {
  const rdma_conn_param& parameters = event.param.conn;
  Offer offer{.magic = {}};
  if (parameters.private_data != nullptr && parameters.private_data_len >= sizeof(offer)) {
    std::memcpy(&offer, parameters.private_data, sizeof(offer));
  }
  return offer;
}

Status Check(const Offer& offer) {
  if (offer.magic == kMagic && offer.version != kProtocolVersion) {
    return Fail(Code::kFailedPrecondition,
                "it speaks protocol version {} and this process version {}; upgrade the older one",
                offer.version, kProtocolVersion);
  }
  if (offer.magic != kMagic || offer.slot_bytes < kSlotBytesMin) {
    return Fail(Code::kFailedPrecondition, "it is not a Chainring process; check the address");
  }
  return Ok();
}

Status Rejection(const Offer& offer) {
  if (offer.magic != kMagic) return Fail(Code::kUnavailable, "connection refused");
  if (offer.version != kProtocolVersion) return Check(offer);
  return Fail(Code::kUnavailable,
              "it has no room for another connection; see its log, and raise its `ulimit -l`");
}

Status AddressFailure(int error) {
  if (error != ENODEV && error != EADDRNOTAVAIL) return VerbsFailure("find a route", error);
  return Fail(Code::kFailedPrecondition,
              "no RDMA device leads to that address; give one on an RDMA network, or use "
              "--transport tcp");
}

std::uint32_t FeaturesOf(const rdma_cm_id& id) {
  return SupportsLoans(*id.verbs) ? kFetchesFeature : 0;
}

// Credits guarantee a posted receive, so a SEND that finds none is a fault and is not retried.
rdma_conn_param Parameters(const Offer& offer) {
  return {.private_data = &offer,
          .private_data_len = sizeof(offer),
          .responder_resources = RDMA_MAX_RESP_RES,
          .initiator_depth = RDMA_MAX_INIT_DEPTH,
          .flow_control = 1,
          .retry_count = 7,
          .rnr_retry_count = 0};
}

// Sets up, runs and closes one connection. It has its own event channels, so that it can move
// between loops.
class VerbsStream final : public Stream, private Reactor::Polled {
 public:
  ~VerbsStream() override {
    if (polled_) reactor_->Forget(*this);
    if (queue_ != nullptr) Rdma().disconnect(id_.get());
  }

  Status Dial(const SocketAddress& peer) {
    CR_RETURN_IF_ERROR(OpenChannel());
    iwarp_peer_ = IwarpAddress(peer);
    return Resolve(peer);
  }

  Status Answer(VerbsPtr<rdma_cm_id> id, const Offer& theirs) {
    id_ = std::move(id);
    Status status = Accept(theirs);
    if (!status.ok()) {
      const Offer ours;
      Rdma().reject(id_.get(), &ours, sizeof(ours));
    }
    return status;
  }

  void Watch(Reactor& reactor, std::function<void()> on_ready) override {
    reactor_ = &reactor;
    on_ready_ = std::move(on_ready);
    WatchOne(channel_->fd, events_);
    if (queue_ != nullptr) WatchOne(queue_->descriptor(), completions_);
  }

  void Unwatch() override {
    if (std::exchange(polled_, false)) reactor_->Forget(*this);
    events_.watcher.reset();
    completions_.watcher.reset();
  }

  void Arm() override {
    if (events_.watcher != nullptr) events_.watcher->Arm();
    if (completions_.watcher == nullptr) return;
    if (!std::exchange(polled_, true)) reactor_->StartPolling(*this);
    // The receipt is sent only now, because an answer to the frame would have made it needless.
    queue_->SendReceipt();
    if (!queue_->failure().ok()) on_ready_();
  }

  // Events are taken first, so that whatever arrived before a disconnection is in the completion
  // queue by the time it is polled.
  Result<std::size_t> Read(std::span<std::byte> space) override {
    if (std::exchange(events_.readable, false) && failure_.ok()) failure_.Update(TakeEvents());
    if (queue_ != nullptr) {
      if (std::exchange(completions_.readable, false)) queue_->TakeEvent();
      queue_->Poll();
      if (const std::size_t size = queue_->Read(space); size > 0) {
        // On the accepting side, data may arrive before the event RDMA_CM_EVENT_ESTABLISHED.
        if (!connecting_) established_ = true;
        return size;
      }
      if (queue_->frame_ready()) return 0;
      if (queue_->ended()) return Closed();
      failure_.Update(queue_->failure());
    }
    CR_RETURN_IF_ERROR(failure_);
    return 0;
  }

  Bytes TakeFrame() override { return queue_->TakeFrame(); }

  std::size_t Write(const SendQueue& queue) override {
    if (!established_ || !failure_.ok()) return 0;
    const std::size_t size = queue_->Write(queue);
    if (!queue_->failure().ok()) on_ready_();
    return size;
  }

  void Shutdown() override {
    if (established_) queue_->Shutdown();
  }

  bool Delivered() override { return queue_ != nullptr && queue_->delivered(); }
  void ForbidLoans() override { queue_->ForbidLoans(); }
  bool verbs() const override { return true; }

 private:
  struct Source {
    std::unique_ptr<Reactor::Watcher> watcher;
    bool readable = false;
  };

  static Status Closed() { return {Code::kUnavailable, "closed by the other end"}; }

  bool Poll() override {
    const bool found = queue_->Poll();
    if (found) on_ready_();
    return found;
  }

  bool StopPolling() override {
    polled_ = false;
    queue_->AskForEvent();
    completions_.watcher->Arm();
    return Poll();
  }

  Status OpenChannel() {
    Result<VerbsPtr<rdma_event_channel>> channel = NewEventChannel();
    if (!channel.ok()) return channel.status();
    channel_ = *std::move(channel);
    return Ok();
  }

  Status Resolve(SocketAddress peer) {
    Result<VerbsPtr<rdma_cm_id>> id = NewId(*channel_);
    if (!id.ok()) return id.status();
    id_ = *std::move(id);
    CR_RETURN_IF_ERROR(ApplyTypeOfService(*id_));
    if (Rdma().resolve_addr(id_.get(), nullptr, peer.get(), kResolveTimeoutMs) != 0) {
      return AddressFailure(errno);
    }
    return Ok();
  }

  // Only now is the device known. If it is iWARP, the peer's port is another, which takes a new id.
  Status OnAddressResolved() {
    const std::optional<SocketAddress> other = std::exchange(iwarp_peer_, std::nullopt);
    if (other && IsIwarp(*id_->verbs->device)) return Resolve(*other);
    return Rdma().resolve_route(id_.get(), kResolveTimeoutMs) == 0 ? Ok() : AddressFailure(errno);
  }

  Status OpenQueue(std::uint32_t slot_bytes) {
    Result<std::unique_ptr<VerbsQueue>> queue = VerbsQueue::Create(*id_, slot_bytes);
    if (!queue.ok()) return queue.status();
    queue_ = *std::move(queue);
    return Ok();
  }

  void WatchOne(int descriptor, Source& source) {
    auto watcher = reactor_->Watch(descriptor, [this, &source] {
      source.readable = true;
      on_ready_();
    });
    failure_.Update(watcher.status());
    if (watcher.ok()) source.watcher = *std::move(watcher);
  }

  void SetPeer(const Offer& theirs) {
    queue_->SetPeer(theirs.slot_bytes, (theirs.features & FeaturesOf(*id_) & kFetchesFeature) != 0);
  }

  Status Accept(const Offer& theirs) {
    CR_RETURN_IF_ERROR(Check(theirs));
    CR_RETURN_IF_ERROR(OpenChannel());
    if (Rdma().migrate_id(id_.get(), channel_.get()) != 0) return VerbsFailure("accept", errno);
    const Offer ours{.slot_bytes = std::min(AffordableSlotBytes(), theirs.slot_bytes),
                     .features = FeaturesOf(*id_)};
    CR_RETURN_IF_ERROR(OpenQueue(ours.slot_bytes));
    SetPeer(theirs);
    rdma_conn_param parameters = Parameters(ours);
    return Rdma().accept(id_.get(), &parameters) == 0 ? Ok() : VerbsFailure("accept", errno);
  }

  Status Connect() {
    const Offer ours{.slot_bytes = AffordableSlotBytes(), .features = FeaturesOf(*id_)};
    CR_RETURN_IF_ERROR(OpenQueue(ours.slot_bytes));
    WatchOne(queue_->descriptor(), completions_);
    connecting_ = true;
    rdma_conn_param parameters = Parameters(ours);
    return Rdma().connect(id_.get(), &parameters) == 0 ? Ok() : VerbsFailure("connect", errno);
  }

  Status TakeEvents() {
    for (;;) {
      Result<VerbsPtr<rdma_cm_event>> event = NextEvent(*channel_);
      if (!event.ok() || *event == nullptr) return event.status();
      if ((*event)->event == RDMA_CM_EVENT_ADDR_RESOLVED) {
        event->reset();  // An id cannot be destroyed while one of its events is held.
        CR_RETURN_IF_ERROR(OnAddressResolved());
      } else {
        CR_RETURN_IF_ERROR(OnEvent(**event));
      }
    }
  }

  Status OnEvent(const rdma_cm_event& event) {
    switch (event.event) {
      case RDMA_CM_EVENT_ROUTE_RESOLVED:
        return Connect();
      case RDMA_CM_EVENT_ESTABLISHED:
        if (connecting_) {
          const Offer theirs = OfferIn(event);
          CR_RETURN_IF_ERROR(Check(theirs));
          SetPeer(theirs);
        }
        established_ = true;
        return Ok();
      case RDMA_CM_EVENT_ADDR_ERROR:
      case RDMA_CM_EVENT_ROUTE_ERROR:
        return AddressFailure(std::abs(event.status));
      case RDMA_CM_EVENT_CONNECT_ERROR:
      case RDMA_CM_EVENT_UNREACHABLE:
        return VerbsFailure("connect", event.status < 0 ? -event.status : EHOSTUNREACH);
      case RDMA_CM_EVENT_REJECTED:
        return Rejection(OfferIn(event));
      case RDMA_CM_EVENT_DISCONNECTED:
        return Closed();
      case RDMA_CM_EVENT_DEVICE_REMOVAL:
        return {Code::kUnavailable, "the RDMA device was removed"};
      default:
        return Ok();
    }
  }

  // The order matters: these are destroyed from last to first.
  VerbsPtr<rdma_event_channel> channel_;
  VerbsPtr<rdma_cm_id> id_;
  std::unique_ptr<VerbsQueue> queue_;
  Source events_;
  Source completions_;

  Reactor* reactor_ = nullptr;
  std::function<void()> on_ready_;
  std::optional<SocketAddress> iwarp_peer_;  // Set until the device is known.
  bool connecting_ = false;                  // Whether this side dialled.
  bool established_ = false;
  bool polled_ = false;
  Status failure_;
};

}  // namespace

Result<std::unique_ptr<Stream>> DialVerbs(const SocketAddress& peer) {
  auto stream = std::make_unique<VerbsStream>();
  CR_RETURN_IF_ERROR(stream->Dial(peer));
  return stream;
}

Result<Accepted> AcceptVerbs(VerbsPtr<rdma_cm_event> request) {
  const Offer offer = OfferIn(*request);
  VerbsPtr<rdma_cm_id> id(request->id);
  request.reset();

  const std::string peer = SocketAddress{id->route.addr.dst_storage}.ToString();
  auto stream = std::make_unique<VerbsStream>();
  if (const Status status = stream->Answer(std::move(id), offer); !status.ok()) {
    return Fail(status.code(), "refused {} over verbs: {}", peer, MessageOf(status));
  }
  return Accepted{std::move(stream), peer};
}

}  // namespace cr::transport
