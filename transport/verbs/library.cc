#include "transport/verbs/library.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

#include "core/base/check.h"
#include "transport/stream/address.h"

namespace cr::transport {
namespace {

struct Loaded {
  Status status;
  VerbsLibrary library{};
  pid_t process = getpid();
};

Status Load(VerbsLibrary& library) {
  void* const verbs = dlopen("libibverbs.so.1", RTLD_NOW);
  void* const manager = verbs == nullptr ? nullptr : dlopen("librdmacm.so.1", RTLD_NOW);
  if (manager == nullptr) {
    return Fail(Code::kFailedPrecondition,
                "no RDMA device can be used without rdma-core ({}); install librdmacm1 and "
                "ibverbs-providers",
                dlerror());
  }

  const char* missing = nullptr;
  const auto find = [&]<typename Function>(void* from, const char* name, Function& function) {
    function = reinterpret_cast<Function>(dlsym(from, name));
    if (function == nullptr) missing = name;
  };
  find(verbs, "ibv_get_device_list", library.get_device_list);
  find(verbs, "ibv_free_device_list", library.free_device_list);
  find(verbs, "ibv_query_device", library.query_device);
  find(verbs, "ibv_fork_init", library.fork_init);
  find(verbs, "ibv_get_async_event", library.get_async_event);
  find(verbs, "ibv_ack_async_event", library.ack_async_event);
  find(verbs, "ibv_event_type_str", library.event_type_str);
  find(verbs, "ibv_wc_status_str", library.wc_status_str);
  find(verbs, "ibv_alloc_pd", library.alloc_pd);
  find(verbs, "ibv_dealloc_pd", library.dealloc_pd);
  find(verbs, "ibv_reg_mr_iova", library.reg_mr_iova);
  find(verbs, "ibv_dereg_mr", library.dereg_mr);
  find(verbs, "ibv_create_comp_channel", library.create_comp_channel);
  find(verbs, "ibv_destroy_comp_channel", library.destroy_comp_channel);
  find(verbs, "ibv_create_cq", library.create_cq);
  find(verbs, "ibv_destroy_cq", library.destroy_cq);
  find(verbs, "ibv_get_cq_event", library.get_cq_event);
  find(verbs, "ibv_ack_cq_events", library.ack_cq_events);
  find(manager, "rdma_get_devices", library.get_devices);
  find(manager, "rdma_free_devices", library.free_devices);
  find(manager, "rdma_create_event_channel", library.create_event_channel);
  find(manager, "rdma_destroy_event_channel", library.destroy_event_channel);
  find(manager, "rdma_get_cm_event", library.get_cm_event);
  find(manager, "rdma_ack_cm_event", library.ack_cm_event);
  find(manager, "rdma_create_id", library.create_id);
  find(manager, "rdma_destroy_id", library.destroy_id);
  find(manager, "rdma_migrate_id", library.migrate_id);
  find(manager, "rdma_set_option", library.set_option);
  find(manager, "rdma_bind_addr", library.bind_addr);
  find(manager, "rdma_listen", library.listen);
  find(manager, "rdma_resolve_addr", library.resolve_addr);
  find(manager, "rdma_resolve_route", library.resolve_route);
  find(manager, "rdma_create_qp", library.create_qp);
  find(manager, "rdma_destroy_qp", library.destroy_qp);
  find(manager, "rdma_connect", library.connect);
  find(manager, "rdma_accept", library.accept);
  find(manager, "rdma_reject", library.reject);
  find(manager, "rdma_disconnect", library.disconnect);
  if (missing != nullptr) {
    return Fail(Code::kFailedPrecondition, "this rdma-core lacks {}; upgrade it", missing);
  }

  // Older releases cannot say whether the kernel makes fork_init needless. That call fails if
  // another library has registered memory already, which is harmless: the pools set MADV_DONTFORK
  // themselves.
  const auto fork_status =
      reinterpret_cast<decltype(&ibv_is_fork_initialized)>(dlsym(verbs, "ibv_is_fork_initialized"));
  if (fork_status == nullptr || fork_status() == IBV_FORK_DISABLED) library.fork_init();
  return Ok();
}

// The result is never destroyed, because loops may outlive static destructors.
const Loaded& LoadOnce() {
  static const Loaded* const loaded = [] {
    auto* made = new Loaded;
    made->status = Load(made->library);
    return made;
  }();
  return *loaded;
}

}  // namespace

Status LoadVerbsLibrary() {
  const Loaded& loaded = LoadOnce();
  // librdmacm keeps each device open for good, and a child cannot work through the parent's handle.
  if (loaded.status.ok() && loaded.process != getpid()) {
    return Fail(Code::kFailedPrecondition,
                "this process was forked from one that had loaded rdma-core; spawn it instead");
  }
  return loaded.status;
}

const VerbsLibrary& Rdma() { return LoadOnce().library; }

Status VerbsFailure(std::string_view action, int error) {
  return Fail(Code::kUnavailable, "cannot {}: {}{}", action, ErrorText(error),
              error == EMFILE ? "; raise `ulimit -n`" : "");
}

void SetNonBlocking(int descriptor) {
  CR_CHECK(fcntl(descriptor, F_SETFL, fcntl(descriptor, F_GETFL) | O_NONBLOCK) == 0);
}

Result<VerbsPtr<rdma_event_channel>> NewEventChannel() {
  VerbsPtr<rdma_event_channel> channel(Rdma().create_event_channel());
  if (channel == nullptr) return VerbsFailure("open the RDMA connection manager", errno);
  SetNonBlocking(channel->fd);
  return channel;
}

Result<VerbsPtr<rdma_cm_id>> NewId(rdma_event_channel& channel) {
  rdma_cm_id* id = nullptr;
  if (Rdma().create_id(&channel, &id, nullptr, RDMA_PS_TCP) != 0) {
    return VerbsFailure("create an RDMA endpoint", errno);
  }
  return VerbsPtr<rdma_cm_id>(id);
}

Result<VerbsPtr<rdma_cm_event>> NextEvent(rdma_event_channel& channel) {
  rdma_cm_event* event = nullptr;
  if (Rdma().get_cm_event(&channel, &event) == 0) return VerbsPtr<rdma_cm_event>(event);
  if (errno == EAGAIN || errno == EINTR) return nullptr;
  return VerbsFailure("read from the RDMA connection manager", errno);
}

}  // namespace cr::transport
