#pragma once

#include <memory>
#include <optional>

#include "transport/shared_memory/descriptor.h"
#include "transport/stream/address.h"
#include "transport/stream/handshake.h"

// Moves a TCP connection to shared memory within its handshake, with no further round trip.
//
// Before it sends its proof, the connecting side listens on an abstract Unix socket, whose name is
// a hash of that proof and of both addresses of the connection. The accepting side checks the
// proof, derives the name, and sends the memory there. Abstract names belong to a network
// namespace, and a proxy or NAT changes the addresses, so only a direct neighbour finds the name.
// Each side asks the kernel whether the other is a process of its own user.
namespace cr::transport::shared_memory {

// Whether `address` is one of this network namespace's.
bool IsLocal(const SocketAddress& address);

// The connecting side's part.
class Invitation {
 public:
  // Returns nothing if the peer of the socket `tcp` is on another machine, or if the system
  // refuses.
  static std::optional<Invitation> Open(int tcp, const Handshake::Digest& proof);
  // Call this once the peer has said that it has answered. Returns null if its memory is not there,
  // or is unusable.
  std::unique_ptr<Stream> TakeAnswer() const;

 private:
  Invitation(Descriptor listener, const Handshake::Digest& proof)
      : listener_(std::move(listener)), proof_(proof) {}

  Descriptor listener_;
  Handshake::Digest proof_;
};

// The accepting side's part. Returns null if the connection is to stay on TCP. Never waits.
std::unique_ptr<Stream> AnswerInvitation(int tcp, const Handshake::Digest& proof);

}  // namespace cr::transport::shared_memory
