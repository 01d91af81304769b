#include "transport/verbs/verbs.h"

#include <algorithm>
#include <cerrno>
#include <span>
#include <vector>

#include "core/base/log.h"
#include "transport/verbs/cards.h"
#include "transport/verbs/library.h"
#include "transport/verbs/memory.h"
#include "transport/verbs/verbs_stream.h"

namespace cr::transport {
namespace {

constexpr int kBacklog = 1024;

class VerbsAcceptor final : public Acceptor {
 public:
  VerbsAcceptor(VerbsPtr<rdma_event_channel> channel, VerbsPtr<rdma_cm_id> id)
      : channel_(std::move(channel)), id_(std::move(id)) {}

  int descriptor() const override { return channel_->fd; }

  Result<Accepted> Accept() override {
    Result<VerbsPtr<rdma_cm_event>> event = NextEvent(*channel_);
    if (!event.ok()) return event.status();
    if (*event == nullptr) return Accepted{};
    if ((*event)->event == RDMA_CM_EVENT_CONNECT_REQUEST) return AcceptVerbs(*std::move(event));
    if ((*event)->event != RDMA_CM_EVENT_DEVICE_REMOVAL) return Accepted{};
    return Fail(Code::kUnavailable, "the RDMA device was removed; restart to use verbs again");
  }

 private:
  VerbsPtr<rdma_event_channel> channel_;
  VerbsPtr<rdma_cm_id> id_;
};

// Logs what a device reports. Connections learn of their own failure from their completions. A
// device is opened once a process, so each event goes to whichever loop reads it first.
class DeviceEvents {
 public:
  explicit DeviceEvents(ibv_context& device) : device_(device) {}

  Status Watch(Reactor& reactor) {
    SetNonBlocking(device_.async_fd);
    auto watcher = reactor.Watch(device_.async_fd, [this] { Drain(); });
    if (!watcher.ok()) return watcher.status();
    watcher_ = *std::move(watcher);
    watcher_->Arm();
    return Ok();
  }

 private:
  void Drain() {
    ibv_async_event event;
    while (Rdma().get_async_event(&device_, &event) == 0) {
      const ibv_event_type type = event.event_type;
      Rdma().ack_async_event(&event);
      const bool grave = type == IBV_EVENT_DEVICE_FATAL || type == IBV_EVENT_PORT_ERR ||
                         type == IBV_EVENT_CQ_ERR || type == IBV_EVENT_QP_FATAL;
      Log(grave ? LogLevel::kWarning : LogLevel::kDebug, "RDMA device {} reports: {}",
          device_.device->name, Rdma().event_type_str(type));
    }
    // The watcher is not rearmed after an error, since a removed device stays readable for ever.
    if (errno == EAGAIN || errno == EINTR) watcher_->Arm();
  }

  ibv_context& device_;
  std::unique_ptr<Reactor::Watcher> watcher_;
};

class Devices final : public Verbs {
 public:
  Status Watch(Reactor& reactor) {
    const std::unique_ptr<ibv_context*, void (*)(ibv_context**)> opened(Rdma().get_devices(nullptr),
                                                                        Rdma().free_devices);
    if (opened == nullptr || *opened == nullptr) {
      return Fail(Code::kFailedPrecondition,
                  "no RDMA device can be opened; load the rdma_ucm module and check the "
                  "permissions in /dev/infiniband");
    }
    for (ibv_context** device = opened.get(); *device != nullptr; ++device) {
      if (IsEfa(*(*device)->device)) continue;
      (IsIwarp(*(*device)->device) ? has_iwarp_ : has_others_) = true;
      events_.push_back(std::make_unique<DeviceEvents>(**device));
      CR_RETURN_IF_ERROR(events_.back()->Watch(reactor));
    }
    return Ok();
  }

  Result<std::unique_ptr<Stream>> Dial(const SocketAddress& peer) override {
    return DialVerbs(peer);
  }

  Result<std::unique_ptr<Acceptor>> Listen(const SocketAddress& address) override {
    Result<VerbsPtr<rdma_event_channel>> channel = NewEventChannel();
    if (!channel.ok()) return channel.status();
    const Result<bool> iwarp = IsOnIwarp(**channel, address);
    if (!iwarp.ok()) return iwarp.status();
    Result<VerbsPtr<rdma_cm_id>> id = Bind(**channel, *iwarp ? IwarpAddress(address) : address);
    if (!id.ok()) return id.status();
    CR_RETURN_IF_ERROR(ApplyTypeOfService(**id));
    if (Rdma().listen(id->get(), kBacklog) != 0) return ListenFailure(errno);
    return std::make_unique<VerbsAcceptor>(*std::move(channel), *std::move(id));
  }

 private:
  Result<bool> IsOnIwarp(rdma_event_channel& channel, const SocketAddress& address) const {
    if (!has_iwarp_ || !has_others_) return has_iwarp_;
    if (address.wildcard()) {
      return Fail(Code::kFailedPrecondition,
                  "this machine has iWARP and other RDMA devices; for verbs, listen on the address "
                  "of one");
    }
    const Result<VerbsPtr<rdma_cm_id>> probe = Bind(channel, address);
    if (!probe.ok()) return probe.status();
    return IsIwarp(*(*probe)->verbs->device);
  }

  static Result<VerbsPtr<rdma_cm_id>> Bind(rdma_event_channel& channel,
                                           const SocketAddress& address) {
    Result<VerbsPtr<rdma_cm_id>> id = NewId(channel);
    if (!id.ok()) return id;
    SocketAddress local = address;
    const int error = Rdma().bind_addr(id->get(), local.get()) == 0 ? 0 : errno;
    // Binding a loopback address succeeds, but gives no device.
    if (error == ENODEV || error == EADDRNOTAVAIL ||
        (error == 0 && (*id)->verbs == nullptr && !address.wildcard())) {
      return Fail(Code::kFailedPrecondition,
                  "the address is on no RDMA device; for verbs, listen on one that is");
    }
    if (error != 0) return ListenFailure(error);
    return id;
  }

  static Status ListenFailure(int error) {
    if (error != EADDRINUSE) return VerbsFailure("listen for verbs", error);
    return Fail(Code::kUnavailable,
                "the port is in use; stop the process that has it for verbs, or choose another");
  }

  std::vector<std::unique_ptr<DeviceEvents>> events_;
  bool has_iwarp_ = false;
  bool has_others_ = false;
  // This reference keeps the arena registered while the process has no connection.
  std::shared_ptr<VerbsMemory> memory_ = VerbsMemory::Get();
};

}  // namespace

Result<std::unique_ptr<Verbs>> Verbs::Open(Reactor& reactor) {
  CR_RETURN_IF_ERROR(LoadVerbsLibrary());
  int count = 0;
  const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list(Rdma().get_device_list(&count),
                                                                  Rdma().free_device_list);
  if (list == nullptr || count == 0) {
    return Fail(Code::kFailedPrecondition,
                "this machine has no RDMA device; check `rdma link` and ibverbs-providers");
  }
  if (std::ranges::all_of(std::span(list.get(), count),
                          [](const ibv_device* device) { return IsEfa(*device); })) {
    return Fail(Code::kFailedPrecondition,
                "this machine's RDMA device is an AWS EFA, which has no reliable connections");
  }
  auto devices = std::make_unique<Devices>();
  CR_RETURN_IF_ERROR(devices->Watch(reactor));
  return devices;
}

}  // namespace cr::transport
