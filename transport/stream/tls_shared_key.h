#pragma once

#include <array>
#include <optional>
#include <string>

struct ssl_ctx_st;

namespace cr::transport {

// The pre-shared keys of TLS 1.3 that come from a cluster's secrets.
class SharedKeys {
 public:
  // `read_secret` may be empty.
  SharedKeys(const std::string& secret, const std::string& read_secret);
  SharedKeys(const SharedKeys&) = delete;
  SharedKeys& operator=(const SharedKeys&) = delete;

  // Makes the connections of `context` offer the key of `secret`, and accept either key. This
  // object must outlive their negotiations.
  void Install(ssl_ctx_st* context);

 private:
  using Digest = std::array<unsigned char, 32>;
  struct Key {
    explicit Key(const std::string& secret);

    Digest identity;  // The identity is sent in the clear.
    Digest bytes;
  };

  Key key_;
  std::optional<Key> read_key_;
};

}  // namespace cr::transport
