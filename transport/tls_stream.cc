#include "transport/tls_stream.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "core/limits.h"
#include "transport/address.h"

namespace cr::transport {
namespace {

constexpr std::size_t kRecordBytes = 16 * kKiB;
constexpr std::size_t kRecordOverheadBytes = 32;
// What is encrypted ahead of the socket, and so no longer counts as backlog.
constexpr std::size_t kSealedBytesMax = 8 * kRecordBytes;
constexpr std::size_t kReadAheadBytes = 64 * kKiB;
constexpr std::string_view kBindingLabel = "EXPORTER-Channel-Binding";  // RFC 9266.
// A fatal handshake_failure, from which a peer without TLS can tell why it gets no further.
constexpr std::string_view kAlert{"\x15\x03\x03\x00\x02\x02\x28", 7};

// OpenSSL reads from the inner stream, and writes to a queue that never refuses. It sends no
// close_notify: frames carry their sizes, so a stream that is cut short misleads nobody.
class TlsStream final : public Stream {
 public:
  TlsStream(SslPtr ssl, std::unique_ptr<Stream> inner)
      : inner_(std::move(inner)), ssl_(std::move(ssl)) {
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
    if (intake_left_ == 0 || !failure_.ok()) return on_ready_();
    inner_->Arm();
  }

  Result<std::size_t> Read(std::span<std::byte> space) override {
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
    Push();
    if (filled > 0 || failure_.ok()) return filled;
    return failure_;
  }

  std::size_t Write(const SendQueue& queue) override {
    Push();
    if (!established_ || !failure_.ok() || !sealed_.empty()) return 0;
    const std::size_t total = std::min(queue.size(), kSealedBytesMax);
    room_ = Buffer(total + (total / kRecordBytes + 1) * kRecordOverheadBytes);
    room_used_ = 0;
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
    room_ = {};
    room_used_ = 0;
    Push();
    return total;
  }

  void Shutdown() override {
    shut_down_ = true;
    Push();
  }

  bool Delivered() override { return sealed_.empty() && inner_->Delivered(); }
  ChannelBinding binding() const override { return binding_; }
  bool verbs() const override { return false; }

 private:
  static TlsStream& Of(BIO* bio) { return *static_cast<TlsStream*>(BIO_get_data(bio)); }

  // Never freed, because loops may outlive static destructors.
  static const BIO_METHOD* Method() {
    static const BIO_METHOD* const method = [] {
      BIO_METHOD* made = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "stream");
      CR_CHECK(made != nullptr);
      BIO_meth_set_read_ex(made, [](BIO* bio, char* data, std::size_t size, std::size_t* read) {
        *read = Of(bio).Take(std::as_writable_bytes(std::span(data, size)));
        BIO_clear_retry_flags(bio);
        if (*read == 0) BIO_set_retry_read(bio);
        return *read > 0 ? 1 : 0;
      });
      BIO_meth_set_write_ex(made,
                            [](BIO* bio, const char* data, std::size_t size, std::size_t* written) {
                              Of(bio).Give(std::as_bytes(std::span(data, size)));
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

  std::size_t Take(std::span<std::byte> space) {
    if (intake_left_ == 0 || !inner_failure_.ok()) return 0;
    const Result<std::size_t> size = inner_->Read(space);
    if (!size.ok()) inner_failure_ = size.status();
    if (!size.ok() || *size == 0) return 0;
    // The first letter of our greeting, with which no TLS record starts.
    if (!std::exchange(heard_, true) && space[0] == std::byte{'C'}) {
      inner_failure_ = OnPlainPeer();
      return 0;
    }
    intake_left_ -= std::min(intake_left_, *size);
    return *size;
  }

  void Give(std::span<const std::byte> bytes) {
    if (bytes.size() > room_.size() - room_used_) return sealed_.Append(Bytes::Copy(bytes));
    std::ranges::copy(bytes, room_.data() + room_used_);
    sealed_.Append(room_.Share(room_used_, bytes.size()));
    room_used_ += bytes.size();
  }

  // What is left goes when the inner stream calls `on_ready`, since a Read always follows that.
  void Push() {
    while (!sealed_.empty()) {
      const std::size_t size = inner_->Write(sealed_);
      if (size == 0) return;
      sealed_.Consume(size);
    }
    if (shut_down_) inner_->Shutdown();
  }

  void Negotiate() {
    if (const int result = SSL_do_handshake(ssl_.get()); result != 1) {
      failure_ = WhyStopped(result);
      return;
    }
    CR_CHECK(SSL_export_keying_material(ssl_.get(), binding_.data(), binding_.size(),
                                        kBindingLabel.data(), kBindingLabel.size(), nullptr, 0,
                                        0) == 1);
    SSL_set_default_read_buffer_len(ssl_.get(), kReadAheadBytes);
    established_ = true;
  }

  Status OnPlainPeer() {
    if (SSL_is_server(ssl_.get()) == 0) {
      return Fail(Code::kUnauthenticated,
                  "does not use TLS and this process does; give --tls-cert and --tls-key there, or "
                  "no --tls-ca here");
    }
    sealed_.Append(Bytes::Copy(kAlert));
    return Fail(Code::kUnauthenticated, "does not use TLS and this process does; give it --tls-ca");
  }

  // OK if OpenSSL only waits for more.
  Status WhyStopped(int result) {
    const int error = SSL_get_error(ssl_.get(), result);
    if (error == SSL_ERROR_WANT_READ) return inner_failure_;
    if (error == SSL_ERROR_ZERO_RETURN) return {Code::kUnavailable, "closed by the other end"};
    const bool alerted = ERR_GET_REASON(ERR_peek_error()) > SSL_AD_REASON_OFFSET;
    const std::string cause = TakeTlsError();
    if (established_) return Fail(Code::kUnavailable, "TLS failed: {}", cause);
    if (const long verdict = SSL_get_verify_result(ssl_.get()); verdict != X509_V_OK) {
      const bool misnamed =
          verdict == X509_V_ERR_HOSTNAME_MISMATCH || verdict == X509_V_ERR_IP_ADDRESS_MISMATCH;
      return Fail(Code::kUnauthenticated, "has a certificate that fails its check: {}; {}",
                  X509_verify_cert_error_string(verdict),
                  misnamed ? "reach it by a name or address in the certificate"
                           : "check its --tls-cert against --tls-ca here");
    }
    if (alerted && SSL_is_server(ssl_.get()) != 0) {
      return Fail(Code::kUnauthenticated,
                  "broke off TLS: {}; check --tls-cert here against its --tls-ca and the address "
                  "that it uses",
                  cause);
    }
    return Fail(Code::kUnauthenticated, "does not speak TLS 1.3: {}; check the address", cause);
  }

  std::unique_ptr<Stream> inner_;
  SslPtr ssl_;
  std::function<void()> on_ready_;
  SendQueue sealed_;
  Buffer room_;  // For the records of one Write.
  std::size_t room_used_ = 0;
  // Of one Read, or a peer could keep it going for ever with records that hold no data.
  std::size_t intake_left_ = kReadAheadBytes;
  ChannelBinding binding_{};
  bool heard_ = false;
  bool established_ = false;
  bool shut_down_ = false;
  Status inner_failure_;  // Becomes ours once OpenSSL has used up what came before it.
  Status failure_;
};

}  // namespace

std::unique_ptr<Stream> MakeTlsStream(SslPtr ssl, std::unique_ptr<Stream> inner) {
  return std::make_unique<TlsStream>(std::move(ssl), std::move(inner));
}

std::string TakeTlsError() {
  const unsigned long error = ERR_peek_error();
  ERR_clear_error();
  if (ERR_SYSTEM_ERROR(error)) return ErrorText(ERR_GET_REASON(error));
  const char* const reason = ERR_reason_error_string(error);
  return reason == nullptr ? "no reason given" : reason;
}

}  // namespace cr::transport
