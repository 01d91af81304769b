#pragma once

#include <memory>
#include <vector>

#include "core/base/status.h"
#include "transport/stream/address.h"
#include "transport/stream/stream.h"

namespace cr::transport {

// The stream starts to connect when it is first watched.
Result<std::unique_ptr<Stream>> DialTcp(const SocketAddress& peer);

class TcpAcceptor final : public Acceptor {
 public:
  // Binds the first of `addresses` that this machine has. Peers are refused until Listen.
  static Result<std::unique_ptr<TcpAcceptor>> Bind(const std::vector<SocketAddress>& addresses);
  explicit TcpAcceptor(int socket) : socket_(socket) {}
  TcpAcceptor(const TcpAcceptor&) = delete;
  TcpAcceptor& operator=(const TcpAcceptor&) = delete;
  ~TcpAcceptor() override;

  Status Listen();
  // Returns the address with the port that was bound.
  SocketAddress address() const;

  int descriptor() const override { return socket_; }
  Result<Accepted> Accept() override;

 private:
  int socket_;
};

}  // namespace cr::transport
