#include "transport/shared_memory/invitation.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <cstring>
#include <string>

#include "transport/shared_memory/region.h"
#include "transport/shared_memory/shared_stream.h"

namespace cr::transport::shared_memory {
namespace {

using Digest = Handshake::Digest;

constexpr int kSocketFlags = SOCK_CLOEXEC | SOCK_NONBLOCK;
// Anyone can connect to an abstract name, so the peer may not be the first in the queue.
constexpr int kCallersMax = 8;
// The kernel shows every user that has no number in this user namespace as this one.
constexpr uid_t kUnmappedUser = 65534;

// A listener on [::] sees an IPv4 address with a prefix that its peer does not see.
std::string PlainHost(const SocketAddress& address) {
  const std::string host = address.host();
  const bool mapped = host.starts_with("::ffff:") && host.find('.') != std::string::npos;
  return mapped ? host.substr(host.rfind(':') + 1) : host;
}

// Returns nothing if the two ends of `tcp` are not on one machine.
std::optional<sockaddr_un> SocketName(int tcp, Side side, const Digest& proof) {
  SocketAddress connecting;
  SocketAddress accepting;
  socklen_t own_size = sizeof(sockaddr_storage);
  socklen_t peer_size = sizeof(sockaddr_storage);
  if (getsockname(tcp, connecting.get(), &own_size) != 0 ||
      getpeername(tcp, accepting.get(), &peer_size) != 0) {
    return std::nullopt;
  }
  if (side == Side::kAccepting) std::swap(connecting, accepting);
  if (!accepting.loopback() && connecting.host() != accepting.host()) return std::nullopt;

  const std::string text =
      fmt::format("{:02x} {} {} {} {}", fmt::join(proof, ""), PlainHost(connecting),
                  connecting.port(), PlainHost(accepting), accepting.port());
  Digest hash;
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), hash.data());
  // The zero byte at the start of the path makes the name abstract.
  sockaddr_un name{.sun_family = AF_UNIX};
  fmt::format_to(name.sun_path + 1, "chainring-{:02x}", fmt::join(hash, ""));
  return name;
}

bool IsOwnUser(const Descriptor& socket) {
  ucred peer{};
  socklen_t size = sizeof(peer);
  return getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
         peer.uid == geteuid() && peer.uid != kUnmappedUser;
}

// The only message on the socket but for wake-ups: the proof, which shows that the sender took part
// in the handshake, and the descriptor of the memory.
struct Answer {
  Answer() = default;
  Answer(const Answer&) = delete;

  Digest proof{};
  iovec data{proof.data(), proof.size()};
  alignas(cmsghdr) std::array<char, CMSG_LEN(sizeof(int))> control{};
  msghdr message{.msg_iov = &data,
                 .msg_iovlen = 1,
                 .msg_control = control.data(),
                 .msg_controllen = control.size()};
};

bool SendAnswer(const Descriptor& socket, const Digest& proof, const Descriptor& file) {
  Answer answer;
  answer.proof = proof;
  cmsghdr* const header = CMSG_FIRSTHDR(&answer.message);
  header->cmsg_len = answer.control.size();
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  const int number = file.get();
  std::memcpy(CMSG_DATA(header), &number, sizeof(number));
  return sendmsg(socket.get(), &answer.message, MSG_NOSIGNAL) == std::ssize(proof);
}

// The control buffer has room for exactly one descriptor, and the kernel closes any others.
Descriptor ReceiveAnswer(const Descriptor& socket, const Digest& proof) {
  Answer answer;
  const ssize_t size = recvmsg(socket.get(), &answer.message, MSG_CMSG_CLOEXEC);
  const cmsghdr* const header = size < 0 ? nullptr : CMSG_FIRSTHDR(&answer.message);
  if (header == nullptr || header->cmsg_level != SOL_SOCKET || header->cmsg_type != SCM_RIGHTS ||
      header->cmsg_len != answer.control.size()) {
    return {};
  }
  int number = -1;
  std::memcpy(&number, CMSG_DATA(header), sizeof(number));
  Descriptor file(number);
  if (size != std::ssize(proof) ||
      CRYPTO_memcmp(answer.proof.data(), proof.data(), proof.size()) != 0) {
    return {};
  }
  return file;
}

}  // namespace

bool IsLocal(const SocketAddress& address) {
  // Connecting a datagram socket sends nothing. It picks the source address, which for a local
  // destination is the destination itself.
  const Descriptor probe(socket(address.storage.ss_family, SOCK_DGRAM | kSocketFlags, 0));
  SocketAddress source;
  socklen_t size = sizeof(source.storage);
  return address.loopback() ||
         (probe.valid() && connect(probe.get(), address.get(), address.size()) == 0 &&
          getsockname(probe.get(), source.get(), &size) == 0 && source.host() == address.host());
}

std::optional<Invitation> Invitation::Open(int tcp, const Digest& proof) {
  const std::optional<sockaddr_un> name = SocketName(tcp, Side::kConnecting, proof);
  if (!name) return std::nullopt;
  Descriptor listener(socket(AF_UNIX, SOCK_STREAM | kSocketFlags, 0));
  if (!listener.valid() ||
      bind(listener.get(), reinterpret_cast<const sockaddr*>(&*name), sizeof(*name)) != 0 ||
      listen(listener.get(), kCallersMax - 1) != 0) {
    return std::nullopt;
  }
  return Invitation(std::move(listener), proof);
}

std::unique_ptr<Stream> Invitation::TakeAnswer() const {
  for (int caller = 0; caller < kCallersMax; ++caller) {
    Descriptor peer(accept4(listener_.get(), nullptr, nullptr, kSocketFlags));
    if (!peer.valid()) break;
    if (!IsOwnUser(peer)) continue;
    const Descriptor file = ReceiveAnswer(peer, proof_);
    if (!file.valid()) continue;
    const std::shared_ptr<Region> region = Region::Map(file);
    if (region == nullptr) break;
    return MakeSharedStream(region, Side::kConnecting, std::move(peer));
  }
  return nullptr;
}

std::unique_ptr<Stream> AnswerInvitation(int tcp, const Digest& proof) {
  const std::optional<sockaddr_un> name = SocketName(tcp, Side::kAccepting, proof);
  if (!name) return nullptr;
  Descriptor peer(socket(AF_UNIX, SOCK_STREAM | kSocketFlags, 0));
  if (!peer.valid() ||
      connect(peer.get(), reinterpret_cast<const sockaddr*>(&*name), sizeof(*name)) != 0 ||
      !IsOwnUser(peer)) {
    return nullptr;
  }
  const Descriptor file = CreateRegionFile();
  const std::shared_ptr<Region> region = file.valid() ? Region::Map(file) : nullptr;
  if (region == nullptr || !SendAnswer(peer, proof, file)) return nullptr;
  return MakeSharedStream(region, Side::kAccepting, std::move(peer));
}

}  // namespace cr::transport::shared_memory
