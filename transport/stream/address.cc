#include "transport/stream/address.h"

#include <netdb.h>
#include <netinet/in.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>
#include <charconv>
#include <cstring>
#include <system_error>

namespace cr::transport {
namespace {

// Returns getaddrinfo's error code.
int LookUp(const HostPort& address, int flags, std::vector<SocketAddress>& found) {
  const addrinfo hints{.ai_flags = flags | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  const int error =
      getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &list);
  if (error != 0) return error;
  for (const int family : {AF_INET, AF_INET6}) {
    for (const addrinfo* item = list; item != nullptr; item = item->ai_next) {
      if (item->ai_family != family) continue;
      std::memcpy(&found.emplace_back().storage, item->ai_addr, item->ai_addrlen);
    }
  }
  freeaddrinfo(list);
  return found.empty() ? EAI_NONAME : 0;
}

bool Visible(char c) { return c > ' ' && c <= '~'; }

Status Malformed(std::string address, std::string_view fault) {
  std::replace_if(
      address.begin(), address.end(), [](char c) { return c != ' ' && !Visible(c); }, '?');
  return Fail(Code::kInvalidArgument, "the address '{}' {}; write HOST:PORT or [IPV6]:PORT",
              address, fault);
}

}  // namespace

std::string HostPort::ToString() const {
  if (host.find(':') != std::string::npos) return fmt::format("[{}]:{}", host, port);
  return fmt::format("{}:{}", host, port);
}

Result<HostPort> ParseAddress(const std::string& address) {
  const std::size_t colon = address.rfind(':');
  if (colon == std::string::npos || address.back() == ']') return Malformed(address, "has no port");

  HostPort parsed{address.substr(0, colon)};
  const char* end = address.data() + address.size();
  const auto [stop, error] = std::from_chars(address.data() + colon + 1, end, parsed.port);
  if (error != std::errc() || stop != end) return Malformed(address, "has no port from 0 to 65535");

  std::string& host = parsed.host;
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  if (host.empty()) return Malformed(address, "has no host");
  const bool ipv6 = host.find(':') != std::string::npos;
  if (!std::all_of(host.begin(), host.end(), Visible) ||
      host.find_first_of("[]/,") != std::string::npos || ipv6 != bracketed ||
      (ipv6 && !NumericAddress(parsed))) {
    return Malformed(address, "has a malformed host");
  }
  return parsed;
}

socklen_t SocketAddress::size() const {
  return storage.ss_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
}

std::uint16_t SocketAddress::port() const {
  static_assert(offsetof(sockaddr_in, sin_port) == offsetof(sockaddr_in6, sin6_port));
  sockaddr_in address;
  std::memcpy(&address, &storage, sizeof(address));
  return ntohs(address.sin_port);
}

bool SocketAddress::wildcard() const {
  const std::string text = ToString();
  return text.starts_with("0.0.0.0:") || text.starts_with("[::]:");
}

bool SocketAddress::loopback() const {
  const std::string text = host();
  return text == "::1" || text.starts_with("127.") || text.starts_with("::ffff:127.");
}

std::string SocketAddress::host() const {
  std::array<char, NI_MAXHOST> text{};
  getnameinfo(get(), size(), text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

std::string SocketAddress::ToString() const { return HostPort{host(), port()}.ToString(); }

std::optional<SocketAddress> NumericAddress(const HostPort& address) {
  std::vector<SocketAddress> found;
  if (LookUp(address, AI_NUMERICHOST, found) != 0) return std::nullopt;
  return found.front();
}

Result<std::vector<SocketAddress>> Resolve(const HostPort& address) {
  std::vector<SocketAddress> found;
  const int error = LookUp(address, 0, found);
  if (error == 0) return found;
  if (error == EAI_AGAIN || error == EAI_MEMORY || error == EAI_SYSTEM) {
    return Fail(Code::kUnavailable,
                "cannot look up the host '{}': {}; check its spelling and the name service, or "
                "give an IP address",
                address.host,
                error == EAI_AGAIN ? "no answer" : ErrorText(error == EAI_SYSTEM ? errno : ENOMEM));
  }
  return Fail(Code::kInvalidArgument,
              "unknown host '{}'; check its spelling, or give an IP address", address.host);
}

std::string ErrorText(int error) {
  std::string text = std::generic_category().message(error);
  text[0] = static_cast<char>(std::tolower(static_cast<unsigned char>(text[0])));
  return text;
}

}  // namespace cr::transport
