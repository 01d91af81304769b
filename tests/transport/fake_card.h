#pragma once

#include <cstdint>
#include <vector>

#include "transport/verbs/library.h"

namespace cr::transport {

// How a card behaves.
struct CardTraits {
  ibv_node_type node_type = IBV_NODE_CA;
  ibv_transport_type transport = IBV_TRANSPORT_IB;  // iWARP's listeners take real TCP ports.
  std::uint32_t vendor = 0x02c9;
  bool ignores_given_addresses = false;
  std::uint32_t inline_bytes_max = 512;
  bool refuses_relaxed_ordering = false;
};

// What a card has been asked to do.
struct CardUse {
  std::vector<int> registrations;     // The access flags of each.
  std::vector<int> types_of_service;  // Of each listener and each route, or -1 where none was set.
  std::vector<std::uint16_t> listened;  // Ports.
  std::size_t inline_sends = 0;
};

// Replaces rdma-core, for the rest of the process, with one card in memory that owns every address.
// Nothing that used an earlier card may still exist. Only one thread may use it.
const CardUse& InstallFakeCard(const CardTraits& traits);

}  // namespace cr::transport
