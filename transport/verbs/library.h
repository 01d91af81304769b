#pragma once

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <memory>

#include "core/base/status.h"

namespace cr::transport {

// The functions of rdma-core that Chainring uses. They are loaded at run time, so that programs
// also start where rdma-core is absent. Posting, polling and arming are not listed: the header
// inlines those as calls through the device's own table.
struct VerbsLibrary {
  decltype(&ibv_get_device_list) get_device_list;
  decltype(&ibv_free_device_list) free_device_list;
  decltype(&ibv_query_device) query_device;
  decltype(&ibv_fork_init) fork_init;
  decltype(&ibv_get_async_event) get_async_event;
  decltype(&ibv_ack_async_event) ack_async_event;
  decltype(&ibv_event_type_str) event_type_str;
  decltype(&ibv_wc_status_str) wc_status_str;
  decltype(&ibv_alloc_pd) alloc_pd;
  decltype(&ibv_dealloc_pd) dealloc_pd;
  decltype(&ibv_reg_mr_iova) reg_mr_iova;
  decltype(&ibv_dereg_mr) dereg_mr;
  decltype(&ibv_create_comp_channel) create_comp_channel;
  decltype(&ibv_destroy_comp_channel) destroy_comp_channel;
  decltype(&ibv_create_cq) create_cq;
  decltype(&ibv_destroy_cq) destroy_cq;
  decltype(&ibv_get_cq_event) get_cq_event;
  decltype(&ibv_ack_cq_events) ack_cq_events;

  decltype(&rdma_get_devices) get_devices;
  decltype(&rdma_free_devices) free_devices;
  decltype(&rdma_create_event_channel) create_event_channel;
  decltype(&rdma_destroy_event_channel) destroy_event_channel;
  decltype(&rdma_get_cm_event) get_cm_event;
  decltype(&rdma_ack_cm_event) ack_cm_event;
  decltype(&rdma_create_id) create_id;
  decltype(&rdma_destroy_id) destroy_id;
  decltype(&rdma_migrate_id) migrate_id;
  decltype(&rdma_set_option) set_option;
  decltype(&rdma_bind_addr) bind_addr;
  decltype(&rdma_listen) listen;
  decltype(&rdma_resolve_addr) resolve_addr;
  decltype(&rdma_resolve_route) resolve_route;
  decltype(&rdma_create_qp) create_qp;
  decltype(&rdma_destroy_qp) destroy_qp;
  decltype(&rdma_connect) connect;
  decltype(&rdma_accept) accept;
  decltype(&rdma_reject) reject;
  decltype(&rdma_disconnect) disconnect;
};

// Loads the libraries once, and never unloads them. Thread-safe.
Status LoadVerbsLibrary();
// Call this only after LoadVerbsLibrary has succeeded.
const VerbsLibrary& Rdma();

struct VerbsDeleter {
  void operator()(rdma_event_channel* channel) const { Rdma().destroy_event_channel(channel); }
  void operator()(rdma_cm_id* id) const { Rdma().destroy_id(id); }
  void operator()(rdma_cm_event* event) const { Rdma().ack_cm_event(event); }
  void operator()(ibv_comp_channel* channel) const { Rdma().destroy_comp_channel(channel); }
  void operator()(ibv_cq* queue) const { Rdma().destroy_cq(queue); }
  void operator()(ibv_pd* domain) const { Rdma().dealloc_pd(domain); }
  void operator()(ibv_mr* region) const { Rdma().dereg_mr(region); }
};
template <typename T>
using VerbsPtr = std::unique_ptr<T, VerbsDeleter>;

// Returns the status for a call that failed with `error` while trying to do `action`.
Status VerbsFailure(std::string_view action, int error);
void SetNonBlocking(int descriptor);

// Returns a channel that never blocks.
Result<VerbsPtr<rdma_event_channel>> NewEventChannel();
Result<VerbsPtr<rdma_cm_id>> NewId(rdma_event_channel& channel);
// Returns null if there is no event. Release the event before destroying or migrating an id, since
// both block until then.
Result<VerbsPtr<rdma_cm_event>> NextEvent(rdma_event_channel& channel);

}  // namespace cr::transport
