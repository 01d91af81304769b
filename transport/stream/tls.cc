#include "transport/stream/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include "transport/stream/address.h"
#include "transport/stream/tls_shared_key.h"
#include "transport/stream/tls_stream.h"

namespace cr::transport {
namespace {

// A certificate holds neither an address's scope nor the dot that may end a name.
std::string AsCertified(std::string host) {
  host.erase(std::min(host.find('%'), host.size()));
  if (host.ends_with('.')) host.pop_back();
  return host;
}

Status Unusable(std::string_view flag, const std::string& path, std::string_view contents) {
  const unsigned long error = ERR_peek_error();
  if (ERR_SYSTEM_ERROR(error)) {
    return Fail(Code::kInvalidArgument, "cannot read {} {}: {}", flag, path, TakeTlsError());
  }
  return Fail(Code::kInvalidArgument, "cannot use {} {}: {}; it must hold {}, as PEM", flag, path,
              TakeTlsError(), contents);
}

SslPtr NewSsl(SSL_CTX* context) {
  SslPtr ssl(SSL_new(context), SSL_free);
  if (ssl == nullptr) throw std::bad_alloc();
  return ssl;
}

}  // namespace

Tls::Tls(Files files)
    : files_(std::move(files)), context_(SSL_CTX_new(TLS_method()), SSL_CTX_free) {}

Tls::~Tls() = default;

Result<std::shared_ptr<const Tls>> Tls::Load(const Files& files) {
  if (files.certificate.empty() != files.key.empty()) {
    return Fail(Code::kInvalidArgument, "--tls-cert and --tls-key go together");
  }
  ERR_clear_error();
  const std::shared_ptr<Tls> tls(new Tls(files));
  CR_RETURN_IF_ERROR(tls->Configure());
  return tls;
}

Result<std::shared_ptr<const Tls>> Tls::FromSecrets(const std::string& secret,
                                                    const std::string& read_secret) {
  CR_CHECK(!secret.empty());
  ERR_clear_error();
  const std::shared_ptr<Tls> tls(new Tls({}));
  CR_RETURN_IF_ERROR(tls->Configure());
  tls->keys_ = std::make_unique<SharedKeys>(secret, read_secret);
  tls->keys_->Install(tls->context_.get());
  return tls;
}

Status Tls::Configure() {
  SSL_CTX* const context = context_.get();
  if (context == nullptr || SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) != 1) {
    return Fail(Code::kInvalidArgument, "OpenSSL offers no TLS 1.3: {}", TakeTlsError());
  }
  // Resumption is off, so that every connection checks a certificate or a key.
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_num_tickets(context, 0);
  SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
  SSL_CTX_set_read_ahead(context, 1);
  // Without this callback, OpenSSL would ask for a pass phrase on the terminal.
  SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return -1; });

  if (!files_.certificate.empty()) {
    if (SSL_CTX_use_certificate_chain_file(context, files_.certificate.c_str()) != 1) {
      return Unusable("--tls-cert", files_.certificate, "a certificate");
    }
    if (SSL_CTX_use_PrivateKey_file(context, files_.key.c_str(), SSL_FILETYPE_PEM) != 1 ||
        SSL_CTX_check_private_key(context) != 1) {
      return Unusable("--tls-key", files_.key, "the key of --tls-cert, with no pass phrase");
    }
  }
  if (!files_.authorities.empty() &&
      SSL_CTX_load_verify_locations(context, files_.authorities.c_str(), nullptr) != 1) {
    return Unusable("--tls-ca", files_.authorities, "certificates");
  }
  return Ok();
}

Status Tls::CheckOwnName(const std::string& host) const {
  CR_CHECK(!files_.certificate.empty());
  X509* const certificate = SSL_CTX_get0_certificate(context_.get());
  const std::string name = AsCertified(host);
  const int as_address = X509_check_ip_asc(certificate, name.c_str(), 0);
  constexpr int kNoAddress = -2;
  if (as_address == 1 || (as_address == kNoAddress &&
                          X509_check_host(certificate, name.data(), name.size(),
                                          X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS, nullptr) == 1)) {
    return Ok();
  }
  return Fail(Code::kInvalidArgument,
              "the certificate {} is not for {}, where others will reach this process; add that "
              "to its subjectAltName, or --advertise a name that it has",
              files_.certificate, name);
}

std::unique_ptr<Stream> Tls::Connect(std::unique_ptr<Stream> stream,
                                     const std::string& host) const {
  SslPtr ssl = NewSsl(context_.get());
  std::string name = AsCertified(host);
  if (name.empty()) name = host;  // An empty name would switch the check off.
  X509_VERIFY_PARAM* const checks = SSL_get0_param(ssl.get());
  if (X509_VERIFY_PARAM_set1_ip_asc(checks, name.c_str()) != 1) {
    X509_VERIFY_PARAM_set_hostflags(checks, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    CR_CHECK(X509_VERIFY_PARAM_set1_host(checks, name.data(), name.size()) == 1);
    SSL_set_tlsext_host_name(ssl.get(), name.c_str());
  }
  // With a shared key no authority is trusted, so a peer that shows a certificate instead fails.
  SSL_set_verify(ssl.get(), SSL_VERIFY_PEER, nullptr);
  SSL_set_connect_state(ssl.get());
  return MakeTlsStream(std::move(ssl), std::move(stream), /*certificates=*/keys_ == nullptr);
}

std::unique_ptr<Stream> Tls::Accept(std::unique_ptr<Stream> stream) const {
  SslPtr ssl = NewSsl(context_.get());
  SSL_set_accept_state(ssl.get());
  return MakeTlsStream(std::move(ssl), std::move(stream), /*certificates=*/keys_ == nullptr);
}

}  // namespace cr::transport
