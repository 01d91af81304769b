#include "transport/stream/tls_shared_key.h"

#include <openssl/hmac.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <span>
#include <string_view>

#include "core/base/check.h"

namespace cr::transport {
namespace {

// A pre-shared key belongs to one hash, so only the suites with SHA-256 can be used.
constexpr char kSuites[] = "TLS_AES_128_GCM_SHA256:TLS_CHACHA20_POLY1305_SHA256";
constexpr std::array<unsigned char, 2> kAes128GcmSha256{0x13, 0x01};

std::array<unsigned char, 32> Derive(const std::string& secret, std::string_view label) {
  std::array<unsigned char, 32> derived{};
  CR_CHECK(HMAC(EVP_sha256(), secret.data(), static_cast<int>(secret.size()),
                reinterpret_cast<const unsigned char*>(label.data()), label.size(), derived.data(),
                nullptr) != nullptr);
  return derived;
}

// OpenSSL takes a pre-shared key in the form of a session, and frees it. Returns null on failure.
SSL_SESSION* SessionFor(SSL* ssl, std::span<const unsigned char> key) {
  SSL_SESSION* const session = SSL_SESSION_new();
  const SSL_CIPHER* const cipher = SSL_CIPHER_find(ssl, kAes128GcmSha256.data());
  if (session != nullptr && cipher != nullptr &&
      SSL_SESSION_set1_master_key(session, key.data(), key.size()) == 1 &&
      SSL_SESSION_set_cipher(session, cipher) == 1 &&
      SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION) == 1) {
    return session;
  }
  SSL_SESSION_free(session);
  return nullptr;
}

const SharedKeys& KeysOf(SSL* ssl) {
  return *static_cast<const SharedKeys*>(SSL_CTX_get_app_data(SSL_get_SSL_CTX(ssl)));
}

}  // namespace

SharedKeys::Key::Key(const std::string& secret)
    : identity(Derive(secret, "chainring tls identity")),
      bytes(Derive(secret, "chainring tls key")) {}

SharedKeys::SharedKeys(const std::string& secret, const std::string& read_secret) : key_(secret) {
  if (!read_secret.empty()) read_key_.emplace(read_secret);
}

void SharedKeys::Install(SSL_CTX* context) {
  CR_CHECK(SSL_CTX_set_app_data(context, this) == 1);
  CR_CHECK(SSL_CTX_set_ciphersuites(context, kSuites) == 1);
  // The ephemeral key exchange is required, so that a leaked secret cannot decrypt recorded
  // traffic.
  SSL_CTX_clear_options(context, SSL_OP_ALLOW_NO_DHE_KEX);
  SSL_CTX_set_psk_use_session_callback(
      context, [](SSL* ssl, const EVP_MD*, const unsigned char** identity, std::size_t* size,
                  SSL_SESSION** session) {
        const Key& key = KeysOf(ssl).key_;
        *identity = key.identity.data();
        *size = key.identity.size();
        *session = SessionFor(ssl, key.bytes);
        return *session == nullptr ? 0 : 1;
      });
  // An unknown identity is tried against the full key. Its proof then fails, which distinguishes a
  // wrong secret from a peer that expects a certificate.
  SSL_CTX_set_psk_find_session_callback(context, [](SSL* ssl, const unsigned char* identity,
                                                    std::size_t size, SSL_SESSION** session) {
    const SharedKeys& keys = KeysOf(ssl);
    const bool reader =
        keys.read_key_ && std::ranges::equal(keys.read_key_->identity, std::span(identity, size));
    *session = SessionFor(ssl, (reader ? *keys.read_key_ : keys.key_).bytes);
    return *session == nullptr ? 0 : 1;
  });
}

}  // namespace cr::transport
