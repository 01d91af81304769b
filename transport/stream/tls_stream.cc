#include "transport/stream/tls_stream.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "core/base/limits.h"
#include "transport/stream/address.h"
#include "transport/stream/handshake.h"

namespace cr::transport {
namespace {

constexpr std::size_t kRecordBytes = 16 * kKiB;
constexpr std::size_t kRecordOverheadBytes = 32;
// This bounds what is encrypted ahead of the socket, since those bytes no longer count as backlog.
constexpr std::size_t kEncryptedBytesMax = 8 * kRecordBytes;
constexpr std::size_t kReadAheadBytes = 64 * kKiB;
constexpr std::string_view kBindingLabel = "EXPORTER-Channel-Binding";  // RFC 9266.
// A refused peer that sends more than this is not waiting for the reason, and is dropped.
constexpr std::size_t kDiscardedBytesMax = 4 * kKiB;

// OpenSSL reads from the inner stream, and writes to a queue that never blocks. The stream sends no
// close_notify: frames carry their sizes, so a truncation cannot pass for a complete frame.
class TlsStream final : public Stream {
 public:
  TlsStream(SslPtr ssl, std::unique_ptr<Stream> inner, bool certificates)
      : inner_(std::move(inner)), ssl_(std::move(ssl)), certificates_(certificates) {
    BIO* const bio = BIO_new(Method());
    if (bio == nullptr) throw std::bad_alloc();
    BIO_set_data(bio, this);
    BIO_set_init(bio, 1);
    SSL_set_bio(ssl_.get(), bio, bio);
  }

  void Watch(Reactor& reactor, std::function<void()> on_ready) override {
    on_ready_ = on_ready;
    inner_->Watch(reactor, std::move(on_ready));
  }
  void Unwatch() override { inner_->Unwatch(); }

  void Arm() override {
    if (!refused_ && (intake_left_ == 0 || !failure_.ok())) return on_ready_();
    inner_->Arm();
  }

  Result<std::size_t> Read(std::span<std::byte> space) override {
    if (refused_) return Discard(space);
    intake_left_ = space.size() + kReadAheadBytes;
    ERR_clear_error();
    if (!established_ && failure_.ok()) Negotiate();
    std::size_t filled = 0;
    while (established_ && failure_.ok() && filled < space.size()) {
      std::size_t size = 0;
      if (SSL_read_ex(ssl_.get(), space.data() + filled, space.size() - filled, &size) != 1) {
        failure_ = WhyStopped(0);
        break;
      }
      filled += size;
    }
    FlushEncrypted();
    if (filled > 0 || failure_.ok()) return filled;
    return failure_;
  }

  // TLS records are never lent. If a peer lends a frame all the same, the inner stream fails here.
  Bytes TakeFrame() override { return inner_->TakeFrame(); }

  std::size_t Write(const SendQueue& queue) override {
    FlushEncrypted();
    if (!established_ || !failure_.ok() || !encrypted_.empty()) return 0;
    const std::size_t total = std::min(queue.size(), kEncryptedBytesMax);
    records_ = Buffer(total + (total / kRecordBytes + 1) * kRecordOverheadBytes);
    records_used_ = 0;
    ERR_clear_error();
    std::array<std::byte, kRecordBytes> gathered;
    for (SendQueue::Reader reader(queue); reader.taken() < total;) {
      const std::size_t size = std::min(total - reader.taken(), kRecordBytes);
      const Bytes piece = reader.Next(size);
      if (piece.size() < size) {
        std::memcpy(gathered.data(), piece.data(), piece.size());
        reader.Copy(gathered.data() + piece.size(), size - piece.size());
      }
      const std::byte* const record = piece.size() < size ? gathered.data() : piece.data();
      if (SSL_write(ssl_.get(), record, static_cast<int>(size)) <= 0) {
        failure_ = Fail(Code::kUnavailable, "TLS failed: {}", TakeTlsError());
        on_ready_();
        return 0;
      }
    }
    records_ = {};
    records_used_ = 0;
    FlushEncrypted();
    return total;
  }

  void Shutdown() override {
    shut_down_ = true;
    FlushEncrypted();
  }

  bool Delivered() override { return encrypted_.empty() && inner_->Delivered(); }
  ChannelBinding binding() const override { return binding_; }
  Result<std::optional<uid_t>> PeerUser() const override { return inner_->PeerUser(); }
  bool refused() const override { return refused_; }
  bool verbs() const override { return inner_->verbs(); }
  int tcp_socket() const override { return inner_->tcp_socket(); }
  bool protects_bytes() const override { return true; }

 private:
  static TlsStream& Of(BIO* bio) { return *static_cast<TlsStream*>(BIO_get_data(bio)); }

  // The method is never freed, because loops may outlive static destructors.
  static const BIO_METHOD* Method() {
    static const BIO_METHOD* const method = [] {
      BIO_METHOD* made = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "stream");
      CR_CHECK(made != nullptr);
      BIO_meth_set_read_ex(made, [](BIO* bio, char* data, std::size_t size, std::size_t* read) {
        *read = Of(bio).ReadInner(std::as_writable_bytes(std::span(data, size)));
        BIO_clear_retry_flags(bio);
        if (*read == 0) BIO_set_retry_read(bio);
        return *read > 0 ? 1 : 0;
      });
      BIO_meth_set_write_ex(made,
                            [](BIO* bio, const char* data, std::size_t size, std::size_t* written) {
                              Of(bio).QueueEncrypted(std::as_bytes(std::span(data, size)));
                              *written = size;
                              return 1;
                            });
      BIO_meth_set_ctrl(made, [](BIO*, int command, long, void*) -> long {
        return command == BIO_CTRL_FLUSH ? 1 : 0;
      });
      return made;
    }();
    return method;
  }

  std::size_t ReadInner(std::span<std::byte> space) {
    if (intake_left_ == 0 || !inner_failure_.ok()) return 0;
    const Result<std::size_t> size = inner_->Read(space);
    if (!size.ok()) inner_failure_ = size.status();
    if (!size.ok() || *size == 0) return 0;
    // A plaintext greeting starts with this letter, and no TLS record does.
    if (!std::exchange(received_any_, true) && space[0] == std::byte{'C'}) {
      inner_failure_ = OnPlainPeer(space.first(*size));
      return 0;
    }
    intake_left_ -= std::min(intake_left_, *size);
    return *size;
  }

  void QueueEncrypted(std::span<const std::byte> bytes) {
    if (bytes.size() > records_.size() - records_used_)
      return encrypted_.Append(Bytes::Copy(bytes));
    std::ranges::copy(bytes, records_.data() + records_used_);
    encrypted_.Append(records_.Share(records_used_, bytes.size()));
    records_used_ += bytes.size();
  }

  // Any remainder is written after the inner stream calls `on_ready`, since a Read always follows.
  void FlushEncrypted() {
    while (!encrypted_.empty()) {
      const std::size_t size = inner_->Write(encrypted_);
      if (size == 0) return;
      encrypted_.Consume(size);
    }
    if (shut_down_) inner_->Shutdown();
  }

  void Negotiate() {
    if (const int result = SSL_do_handshake(ssl_.get()); result != 1) {
      failure_ = WhyStopped(result);
      refused_ = refused_ || failure_.code() == Code::kUnauthenticated;
      return;
    }
    inner_->ForbidLoans();
    CR_CHECK(SSL_export_keying_material(ssl_.get(), binding_.data(), binding_.size(),
                                        kBindingLabel.data(), kBindingLabel.size(), nullptr, 0,
                                        0) == 1);
    SSL_set_default_read_buffer_len(ssl_.get(), kReadAheadBytes);
    established_ = true;
  }

  Result<std::size_t> Discard(std::span<std::byte> space) {
    for (;;) {
      const Result<std::size_t> size = inner_->Read(space);
      if (!size.ok() || (discarded_ += *size) > kDiscardedBytesMax) return failure_;
      if (*size == 0) break;
    }
    FlushEncrypted();
    return 0;
  }

  bool connecting() const { return SSL_is_server(ssl_.get()) == 0; }

  Status OnPlainPeer(std::span<const std::byte> start) {
    // Newer releases of OpenSSL ask for a record's header alone, which is too little to explain.
    std::array<std::byte, 64> greeting{};
    std::size_t size = std::min(start.size(), greeting.size());
    std::copy_n(start.begin(), size, greeting.begin());
    if (size < greeting.size()) size += inner_->Read(std::span(greeting).subspan(size)).value_or(0);
    if (!connecting()) {
      encrypted_.Append(
          Bytes::Copy(certificates_ ? kNeedsCertificatesAlert : kNeedsSharedKeyAlert));
    }
    refused_ = true;
    return Handshake::RefuseUnencrypted(std::span(greeting).first(size), connecting(),
                                        certificates_);
  }

  // Returns OK if OpenSSL merely waits for more input.
  Status WhyStopped(int result) {
    const int error = SSL_get_error(ssl_.get(), result);
    if (error == SSL_ERROR_WANT_READ) return inner_failure_;
    if (error == SSL_ERROR_ZERO_RETURN) return {Code::kUnavailable, "closed by the other end"};
    const int reason = ERR_GET_REASON(ERR_peek_error());
    const std::string cause = TakeTlsError();
    if (established_) return Fail(Code::kUnavailable, "TLS failed: {}", cause);
    const std::string why =
        certificates_ ? CertificateFault(reason, cause) : SharedKeyFault(reason);
    if (!why.empty()) return {Code::kUnauthenticated, why};
    return Fail(Code::kUnauthenticated, "does not speak TLS 1.3: {}; check the address", cause);
  }

  // These two explain a failed negotiation, or return "" if they do not know OpenSSL's `reason`.
  std::string CertificateFault(int reason, const std::string& cause) const {
    if (const long verdict = SSL_get_verify_result(ssl_.get()); verdict != X509_V_OK) {
      const bool misnamed =
          verdict == X509_V_ERR_HOSTNAME_MISMATCH || verdict == X509_V_ERR_IP_ADDRESS_MISMATCH;
      return fmt::format("has a certificate that fails its check: {}; {}",
                         X509_verify_cert_error_string(verdict),
                         misnamed ? "reach it by a name or address in the certificate"
                                  : "check its --tls-cert against --tls-ca here");
    }
    if (connecting()) {
      if (reason != SSL_R_SSLV3_ALERT_HANDSHAKE_FAILURE) return "";
      return "shows no certificate; give --tls-cert and --tls-key there, or no --tls-ca here";
    }
    if (reason <= SSL_AD_REASON_OFFSET) return "";
    return fmt::format(
        "broke off TLS: {}; it needs a --tls-ca that suits --tls-cert here, and an address in that "
        "certificate",
        cause);
  }

  std::string SharedKeyFault(int reason) const {
    if (SSL_get_verify_result(ssl_.get()) != X509_V_OK) {
      return "needs TLS with certificates and this process has none; give it --tls-ca";
    }
    // Releases of OpenSSL differ in which of these alerts answers a wrong key.
    if (reason == SSL_R_BINDER_DOES_NOT_VERIFY || reason == SSL_R_SSLV3_ALERT_ILLEGAL_PARAMETER ||
        reason == SSL_R_TLSV1_ALERT_DECRYPT_ERROR) {
      return "has another secret; give both ends the same --secret-file";
    }
    if (reason != SSL_R_NO_SUITABLE_SIGNATURE_ALGORITHM && reason != SSL_R_NO_SHARED_CIPHER &&
        reason != SSL_R_NO_SHARED_SIGNATURE_ALGORITHMS) {
      return "";
    }
    return "expects a certificate and this process has none; give --tls-cert and --tls-key here, "
           "or "
           "no --tls-ca there";
  }

  std::unique_ptr<Stream> inner_;
  SslPtr ssl_;
  bool certificates_;
  std::function<void()> on_ready_;
  SendQueue encrypted_;
  Buffer records_;  // Holds the records of one Write.
  std::size_t records_used_ = 0;
  // This bounds the input of one Read, which a peer could otherwise keep going for ever with
  // records that hold no data.
  std::size_t intake_left_ = kReadAheadBytes;
  ChannelBinding binding_{};
  bool received_any_ = false;
  bool established_ = false;
  bool refused_ = false;
  std::size_t discarded_ = 0;  // The bytes discarded since the refusal.
  bool shut_down_ = false;
  Status inner_failure_;  // Reported once OpenSSL has consumed the input before it.
  Status failure_;
};

}  // namespace

std::unique_ptr<Stream> MakeTlsStream(SslPtr ssl, std::unique_ptr<Stream> inner,
                                      bool certificates) {
  return std::make_unique<TlsStream>(std::move(ssl), std::move(inner), certificates);
}

std::string TakeTlsError() {
  const unsigned long error = ERR_peek_error();
  ERR_clear_error();
  if (ERR_SYSTEM_ERROR(error)) return ErrorText(ERR_GET_REASON(error));
  const char* const reason = ERR_reason_error_string(error);
  return reason == nullptr ? "no reason given" : reason;
}

}  // namespace cr::transport
