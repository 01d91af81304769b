#include "tests/transport/fake_card.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "core/base/check.h"
#include "transport/stream/address.h"

namespace cr::transport {
namespace {

// A descriptor that is readable once for each time that it has been raised.
int NewSignal() { return eventfd(0, EFD_SEMAPHORE | EFD_NONBLOCK | EFD_CLOEXEC); }
void Raise(int descriptor) { eventfd_write(descriptor, 1); }
bool Lower(int descriptor) {
  eventfd_t one = 0;
  return eventfd_read(descriptor, &one) == 0;
}

int Refuse(int error) {
  errno = error;
  return -1;
}

struct Event : rdma_cm_event {
  std::string data;
};
struct Channel : rdma_event_channel {
  std::deque<std::unique_ptr<Event>> events;
};
struct Id : rdma_cm_id {
  Id* peer = nullptr;
  std::uint16_t port = 0;  // Its own, or the one that it dials.
  int type_of_service = -1;
  int tcp_socket = -1;
  int events_held = 0;
};
struct Completions : ibv_cq {
  std::deque<ibv_wc> entries;
  bool armed = false;
};
struct CompletionChannel : ibv_comp_channel {
  Completions* queue = nullptr;
};
struct QueuePair : ibv_qp {
  Id* id = nullptr;
  std::uint32_t inline_bytes = 0;
  std::deque<std::pair<std::uint64_t, ibv_sge>> receives;
};
struct Registration : ibv_mr {
  std::uint64_t address = 0;
};

struct Card {
  CardTraits traits;
  CardUse use;
  ibv_device device{};
  ibv_context context{};
  std::array<ibv_device*, 2> devices{&device, nullptr};
  std::array<ibv_context*, 2> contexts{&context, nullptr};
  std::map<std::uint16_t, Id*> listeners;
  std::map<std::uint32_t, Registration*> registrations;
  std::uint32_t last_key = 0;
};

Card& TheCard() {
  static Card card;
  return card;
}

Id& IdOf(rdma_cm_id* id) { return *static_cast<Id*>(id); }

std::uint16_t PortOf(const sockaddr* address) {
  return ntohs(reinterpret_cast<const sockaddr_in*>(address)->sin_port);
}

int Notify(rdma_cm_id* id, rdma_cm_event_type type, const rdma_conn_param* parameters = nullptr) {
  auto event = std::make_unique<Event>();
  event->id = id;
  event->event = type;
  if (parameters != nullptr) {
    event->data.assign(static_cast<const char*>(parameters->private_data),
                       parameters->private_data_len);
    event->param.conn = {event->data.data(), parameters->private_data_len};
  }
  static_cast<Channel*>(id->channel)->events.push_back(std::move(event));
  Raise(id->channel->fd);
  return 0;
}

void Complete(ibv_cq* queue, const ibv_wc& completion) {
  auto& completions = *static_cast<Completions*>(queue);
  completions.entries.push_back(completion);
  if (std::exchange(completions.armed, false)) Raise(queue->channel->fd);
}

// Returns null unless the range lies within the registration.
char* Locate(std::uint32_t key, std::uint64_t address, std::size_t size) {
  const auto found = TheCard().registrations.find(key);
  if (found == TheCard().registrations.end()) return nullptr;
  const Registration& region = *found->second;
  if (address < region.address || address - region.address + size > region.length) return nullptr;
  return static_cast<char*>(region.addr) + (address - region.address);
}

ibv_wc_status Carry(QueuePair& pair, const ibv_send_wr& request) {
  const ibv_sge& part = *request.sg_list;
  char* const local = Locate(part.lkey, part.addr, part.length);
  if (local == nullptr) return IBV_WC_LOC_PROT_ERR;
  if (pair.id->peer == nullptr || pair.id->peer->qp == nullptr) return IBV_WC_RETRY_EXC_ERR;
  if (request.opcode == IBV_WR_RDMA_READ) {
    const char* remote = Locate(request.wr.rdma.rkey, request.wr.rdma.remote_addr, part.length);
    if (remote == nullptr) return IBV_WC_REM_ACCESS_ERR;
    std::memcpy(local, remote, part.length);
    return IBV_WC_SUCCESS;
  }
  auto& other = *static_cast<QueuePair*>(pair.id->peer->qp);
  if (other.receives.empty()) return IBV_WC_RNR_RETRY_EXC_ERR;
  const auto [number, slot] = other.receives.front();
  other.receives.pop_front();
  CR_CHECK(part.length <= slot.length);
  std::memcpy(Locate(slot.lkey, slot.addr, part.length), local, part.length);
  Complete(other.recv_cq, {.wr_id = number, .opcode = IBV_WC_RECV, .byte_len = part.length});
  return IBV_WC_SUCCESS;
}

void DefineDataPath(ibv_context_ops& ops) {
  ops.post_send = [](ibv_qp* qp, ibv_send_wr* request, ibv_send_wr**) {
    auto& pair = *static_cast<QueuePair*>(qp);
    for (; request != nullptr; request = request->next) {
      if ((request->send_flags & IBV_SEND_INLINE) != 0) {
        if (request->sg_list->length > pair.inline_bytes) return EINVAL;
        ++TheCard().use.inline_sends;
      }
      const ibv_wc_status status = Carry(pair, *request);
      if (status != IBV_WC_SUCCESS || (request->send_flags & IBV_SEND_SIGNALED) != 0) {
        Complete(qp->send_cq, {.wr_id = request->wr_id, .status = status});
      }
    }
    return 0;
  };
  ops.post_recv = [](ibv_qp* qp, ibv_recv_wr* request, ibv_recv_wr**) {
    for (; request != nullptr; request = request->next) {
      static_cast<QueuePair*>(qp)->receives.emplace_back(request->wr_id, *request->sg_list);
    }
    return 0;
  };
  ops.poll_cq = [](ibv_cq* queue, int most, ibv_wc* found) {
    std::deque<ibv_wc>& entries = static_cast<Completions*>(queue)->entries;
    int count = 0;
    for (; count < most && !entries.empty(); entries.pop_front()) found[count++] = entries.front();
    return count;
  };
  ops.req_notify_cq = [](ibv_cq* queue, int) {
    static_cast<Completions*>(queue)->armed = true;
    return 0;
  };
}

void DefineDevice(VerbsLibrary& library) {
  library.get_device_list = [](int* count) {
    *count = 1;
    return TheCard().devices.data();
  };
  library.free_device_list = [](ibv_device**) {};
  library.get_devices = [](int*) { return TheCard().contexts.data(); };
  library.free_devices = [](ibv_context**) {};
  library.query_device = [](ibv_context*, ibv_device_attr* attributes) {
    attributes->vendor_id = TheCard().traits.vendor;
    return 0;
  };
  library.alloc_pd = [](ibv_context* context) { return new ibv_pd{context}; };
  library.dealloc_pd = [](ibv_pd* domain) { return delete domain, 0; };
  library.reg_mr_iova = [](ibv_pd*, void* memory, std::size_t size, std::uint64_t address,
                           int access) -> ibv_mr* {
    Card& card = TheCard();
    if (card.traits.refuses_relaxed_ordering && (access & IBV_ACCESS_RELAXED_ORDERING) != 0) {
      errno = EINVAL;
      return nullptr;
    }
    card.use.registrations.push_back(access);
    if (card.traits.ignores_given_addresses) address = reinterpret_cast<std::uintptr_t>(memory);
    const std::uint32_t key = ++card.last_key;
    return card.registrations[key] = new Registration{
               {.addr = memory, .length = size, .lkey = key, .rkey = key}, address};
  };
  library.dereg_mr = [](ibv_mr* region) {
    TheCard().registrations.erase(region->lkey);
    return delete static_cast<Registration*>(region), 0;
  };
}

void DefineQueues(VerbsLibrary& library) {
  library.create_comp_channel = [](ibv_context* context) -> ibv_comp_channel* {
    return new CompletionChannel{{context, NewSignal()}};
  };
  library.destroy_comp_channel = [](ibv_comp_channel* channel) {
    close(channel->fd);
    return delete static_cast<CompletionChannel*>(channel), 0;
  };
  library.create_cq = [](ibv_context* context, int, void*, ibv_comp_channel* channel,
                         int) -> ibv_cq* {
    return static_cast<CompletionChannel*>(channel)->queue = new Completions{{context, channel}};
  };
  library.destroy_cq = [](ibv_cq* queue) { return delete static_cast<Completions*>(queue), 0; };
  library.get_cq_event = [](ibv_comp_channel* channel, ibv_cq** queue, void**) {
    *queue = static_cast<CompletionChannel*>(channel)->queue;
    return Lower(channel->fd) ? 0 : -1;
  };
  library.ack_cq_events = [](ibv_cq*, unsigned) {};
  library.create_qp = [](rdma_cm_id* id, ibv_pd* domain, ibv_qp_init_attr* shape) {
    if (shape->cap.max_inline_data > TheCard().traits.inline_bytes_max) return Refuse(EINVAL);
    id->qp = new QueuePair{
        {.context = id->verbs, .pd = domain, .send_cq = shape->send_cq, .recv_cq = shape->recv_cq},
        &IdOf(id),
        shape->cap.max_inline_data};
    return 0;
  };
  library.destroy_qp = [](rdma_cm_id* id) {
    delete static_cast<QueuePair*>(std::exchange(id->qp, nullptr));
  };
}

void DefineEndpoints(VerbsLibrary& library) {
  library.create_event_channel = []() -> rdma_event_channel* { return new Channel{{NewSignal()}}; };
  library.destroy_event_channel = [](rdma_event_channel* channel) {
    close(channel->fd);
    delete static_cast<Channel*>(channel);
  };
  library.get_cm_event = [](rdma_event_channel* channel, rdma_cm_event** event) {
    if (!Lower(channel->fd)) return -1;
    auto& events = static_cast<Channel*>(channel)->events;
    *event = events.front().release();
    events.pop_front();
    ++IdOf((*event)->id).events_held;
    return 0;
  };
  library.ack_cm_event = [](rdma_cm_event* event) {
    --IdOf(event->id).events_held;
    return delete static_cast<Event*>(event), 0;
  };
  library.create_id = [](rdma_event_channel* channel, rdma_cm_id** id, void*, rdma_port_space) {
    *id = new Id{{.verbs = &TheCard().context, .channel = channel}};
    return 0;
  };
  library.destroy_id = [](rdma_cm_id* id) {
    Id& own = IdOf(id);
    CR_CHECK(own.events_held == 0);  // The real call would block for ever.
    if (own.peer != nullptr) own.peer->peer = nullptr;
    if (own.tcp_socket >= 0) close(own.tcp_socket);
    std::erase_if(TheCard().listeners, [&](const auto& entry) { return entry.second == &own; });
    return delete &own, 0;
  };
  library.migrate_id = [](rdma_cm_id* id, rdma_event_channel* channel) {
    id->channel = channel;
    return 0;
  };
  library.set_option = [](rdma_cm_id* id, int level, int name, void* value, std::size_t size) {
    if (level != RDMA_OPTION_ID || name != RDMA_OPTION_ID_TOS || size != 1) return Refuse(EINVAL);
    IdOf(id).type_of_service = *static_cast<std::uint8_t*>(value);
    return 0;
  };
}

void DefineConnections(VerbsLibrary& library) {
  library.bind_addr = [](rdma_cm_id* id, sockaddr* address) {
    IdOf(id).port = PortOf(address);
    std::memcpy(&id->route.addr.src_storage, address, sizeof(sockaddr_in));
    return 0;
  };
  library.listen = [](rdma_cm_id* id, int) {
    Card& card = TheCard();
    Id& own = IdOf(id);
    if (card.traits.transport == IBV_TRANSPORT_IWARP) {
      own.tcp_socket = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
      if (bind(own.tcp_socket, &id->route.addr.src_addr, sizeof(sockaddr_in)) != 0) return -1;
    }
    card.listeners[own.port] = &own;
    card.use.listened.push_back(own.port);
    card.use.types_of_service.push_back(own.type_of_service);
    return 0;
  };
  library.resolve_addr = [](rdma_cm_id* id, sockaddr*, sockaddr* peer, int) {
    IdOf(id).port = PortOf(peer);
    return Notify(id, RDMA_CM_EVENT_ADDR_RESOLVED);
  };
  library.resolve_route = [](rdma_cm_id* id, int) {
    TheCard().use.types_of_service.push_back(IdOf(id).type_of_service);
    return Notify(id, RDMA_CM_EVENT_ROUTE_RESOLVED);
  };
  library.connect = [](rdma_cm_id* id, rdma_conn_param* parameters) {
    const auto found = TheCard().listeners.find(IdOf(id).port);
    if (found == TheCard().listeners.end()) return Notify(id, RDMA_CM_EVENT_REJECTED);
    const Id& listener = *found->second;
    Id* const other = IdOf(id).peer =
        new Id{{.verbs = id->verbs, .channel = listener.channel}, &IdOf(id)};
    other->route.addr.dst_storage = listener.route.addr.src_storage;
    return Notify(other, RDMA_CM_EVENT_CONNECT_REQUEST, parameters);
  };
  library.accept = [](rdma_cm_id* id, rdma_conn_param* parameters) {
    Notify(IdOf(id).peer, RDMA_CM_EVENT_ESTABLISHED, parameters);
    return Notify(id, RDMA_CM_EVENT_ESTABLISHED);
  };
  library.reject = [](rdma_cm_id* id, const void* data, std::uint8_t size) {
    const rdma_conn_param parameters{data, size};
    return Notify(IdOf(id).peer, RDMA_CM_EVENT_REJECTED, &parameters);
  };
  library.disconnect = [](rdma_cm_id* id) {
    return IdOf(id).peer == nullptr ? 0 : Notify(IdOf(id).peer, RDMA_CM_EVENT_DISCONNECTED);
  };
}

}  // namespace

const CardUse& InstallFakeCard(const CardTraits& traits) {
  CR_CHECK(LoadVerbsLibrary().ok());
  auto& library = const_cast<VerbsLibrary&>(Rdma());
  DefineDevice(library);
  DefineQueues(library);
  DefineEndpoints(library);
  DefineConnections(library);

  Card& card = TheCard();
  CR_CHECK(card.registrations.empty() && card.listeners.empty());
  card.traits = traits;
  card.use = {};
  card.device.node_type = traits.node_type;
  card.device.transport_type = traits.transport;
  if (card.context.device == nullptr) card.context.async_fd = NewSignal();
  card.context.device = &card.device;
  DefineDataPath(card.context.ops);
  return card.use;
}

}  // namespace cr::transport
