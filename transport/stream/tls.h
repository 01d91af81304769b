#pragma once

#include <memory>
#include <string>

#include "core/base/status.h"
#include "transport/stream/stream.h"

struct ssl_ctx_st;

namespace cr::transport {

class SharedKeys;

// What a process needs for TLS 1.3. Either both sides have a key that comes from the secret, or the
// accepting side shows a certificate that the connecting side checks. In both cases the handshake
// that follows shows who is connecting. Thread-safe, and must outlive its streams' negotiations.
class Tls {
 public:
  // Paths of PEM files.
  struct Files {
    // May include intermediate certificates. Accepting needs it and `key`.
    std::string certificate;
    std::string key;
    std::string authorities;  // Connecting needs these. The system's own are never trusted.
  };

  // Reads the files, and fails with kInvalidArgument if one is unusable.
  static Result<std::shared_ptr<const Tls>> Load(const Files& files);

  // Uses pre-shared keys instead of certificates. The accepting side also takes `read_secret`,
  // unless that is empty.
  static Result<std::shared_ptr<const Tls>> FromSecrets(const std::string& secret,
                                                        const std::string& read_secret);
  ~Tls();

  bool can_accept() const { return keys_ != nullptr || !files_.certificate.empty(); }
  // Fails unless a peer that connects to `host` would accept the name in this process's
  // certificate.
  Status CheckOwnName(const std::string& host) const;

  // `host` is the name or address that the peer's certificate must hold, if it is to show one.
  std::unique_ptr<Stream> Connect(std::unique_ptr<Stream> stream, const std::string& host) const;
  std::unique_ptr<Stream> Accept(std::unique_ptr<Stream> stream) const;

 private:
  explicit Tls(Files files);
  Status Configure();

  Files files_;
  std::unique_ptr<SharedKeys> keys_;  // Null if certificates are used.
  std::unique_ptr<ssl_ctx_st, void (*)(ssl_ctx_st*)> context_;
};

}  // namespace cr::transport
