#pragma once

#include <sys/socket.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/base/status.h"

namespace cr::transport {

struct HostPort {
  std::string host;  // An IPv6 address has no brackets here.
  std::uint16_t port = 0;

  std::string ToString() const;
};

// Parses HOST:PORT or [IPV6]:PORT, without any lookup.
Result<HostPort> ParseAddress(const std::string& address);

// An IPv4 or IPv6 address with a port.
struct SocketAddress {
  sockaddr_storage storage{};

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
  socklen_t size() const;
  std::uint16_t port() const;
  bool wildcard() const;
  bool loopback() const;
  std::string host() const;
  std::string ToString() const;
};

// Returns nothing if the host is a name. Never blocks.
std::optional<SocketAddress> NumericAddress(const HostPort& address);
// Returns at least one address, IPv4 first. May block for as long as the name service takes.
Result<std::vector<SocketAddress>> Resolve(const HostPort& address);

// Returns the system's text for an errno, starting in lower case.
std::string ErrorText(int error);

}  // namespace cr::transport
