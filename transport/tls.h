#pragma once

#include <memory>
#include <string>

#include "core/status.h"
#include "transport/stream.h"

struct ssl_ctx_st;

namespace cr::transport {

// What a process needs for TLS 1.3. The accepting side shows a certificate, and the connecting side
// checks it; the secret then shows who is connecting. Thread-safe.
class Tls {
 public:
  // Paths of PEM files.
  struct Files {
    std::string certificate;  // Followed by any intermediate ones. With `key`, needed to accept.
    std::string key;
    std::string authorities;  // Needed to connect. The system's own are never trusted.
  };

  // Fails with kInvalidArgument.
  static Result<std::shared_ptr<const Tls>> Load(const Files& files);

  bool can_accept() const { return !files_.certificate.empty(); }
  // Fails unless our certificate is one that a peer which connects to `host` could take.
  Status CheckOwnName(const std::string& host) const;

  // Read fails with kUnauthenticated if the two ends do not come to terms, in words that read on
  // from the peer's name. `host` is the name or address that the peer's certificate must hold.
  std::unique_ptr<Stream> Connect(std::unique_ptr<Stream> stream, const std::string& host) const;
  std::unique_ptr<Stream> Accept(std::unique_ptr<Stream> stream) const;

 private:
  explicit Tls(Files files);
  Status Configure();

  Files files_;
  std::unique_ptr<ssl_ctx_st, void (*)(ssl_ctx_st*)> context_;
};

}  // namespace cr::transport
