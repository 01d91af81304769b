#include "transport/stream/handshake.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>

#include <algorithm>
#include <cstring>

namespace cr::transport {
namespace {

constexpr std::array<char, 8> kMagic{'C', 'H', 'A', 'I', 'N', 'R', 'N', 'G'};
constexpr std::uint32_t kHasSecret = 1;  // The sender was given a secret explicitly.
constexpr std::uint32_t kAsksForUserSecret = 2;
constexpr std::uint32_t kOffersSharedMemory = 4;
// A TLS record starts with its type and its major version.
constexpr char kTlsAlert = 21;
constexpr char kTlsHandshake = 22;
constexpr char kTlsMajorVersion = 3;

template <typename T>
std::span<std::byte> BytesOf(T& message) {
  return std::as_writable_bytes(std::span(&message, 1));
}

bool Same(const std::array<std::uint8_t, 32>& a, const std::array<std::uint8_t, 32>& b) {
  return CRYPTO_memcmp(a.data(), b.data(), a.size()) == 0;
}

Status WrongSecret() {
  return Fail(Code::kUnauthenticated, "has another secret; give both ends the same --secret-file");
}

Status OtherVersion(std::uint32_t theirs, std::uint32_t ours) {
  return Fail(Code::kFailedPrecondition,
              "speaks protocol version {} and this process version {}; upgrade the older one",
              theirs, ours);
}

Status OnlyTheyHaveASecret(bool connecting) {
  return Fail(Code::kUnauthenticated,
              "{} a secret and this process has none; give both ends the same --secret-file",
              connecting ? "needs" : "has");
}

Status OnlyWeHaveASecret() {
  return Fail(Code::kUnauthenticated,
              "has no secret and this process has one; give both ends the same --secret-file");
}

}  // namespace

Handshake::Handshake(bool connecting, std::string secret, std::uint32_t version)
    : connecting_(connecting), secret_(std::move(secret)) {
  ours() = {.magic = kMagic, .version = version, .flags = secret_.empty() ? 0 : kHasSecret};
  CR_CHECK(RAND_bytes(ours().nonce.data(), sizeof(Digest)) == 1);
}

Handshake Handshake::Connecting(std::string secret, std::uint32_t lane, std::uint32_t version) {
  Handshake handshake(true, std::move(secret), version);
  handshake.ours().lane = lane;
  handshake.output_.Put(handshake.ours());
  return handshake;
}

Handshake Handshake::Accepting(std::string secret, std::uint32_t lanes, std::uint32_t version) {
  Handshake handshake(false, std::move(secret), version);
  handshake.lanes_ = lanes;
  return handshake;
}

Status Handshake::RefuseUnencrypted(std::span<const std::byte> bytes, bool connecting,
                                    bool certificates) {
  Greeting greeting{};
  std::memcpy(&greeting, bytes.data(), std::min(bytes.size(), sizeof(greeting)));
  const bool has_version = greeting.magic == kMagic && bytes.size() >= offsetof(Greeting, flags);
  if (has_version && greeting.version != kProtocolVersion) {
    return OtherVersion(greeting.version, kProtocolVersion);
  }
  if (certificates) {
    return Fail(Code::kUnauthenticated, "does not use TLS and this process does; {}",
                connecting ? "give --tls-cert and --tls-key there, or no --tls-ca here"
                           : "give it --tls-ca");
  }
  if ((greeting.flags & kHasSecret) == 0) return OnlyWeHaveASecret();
  return Fail(Code::kUnauthenticated,
              "does not encrypt and this process does; give --plaintext to both ends, or to "
              "neither");
}

void Handshake::RequireUserSecret(std::string secret, std::uint32_t fingerprint) {
  CR_CHECK(!connecting_ && secret_.empty() && !secret.empty());
  ours().flags |= kAsksForUserSecret;
  ours().fingerprint = fingerprint;
  secret_ = std::move(secret);
}

void Handshake::OfferSharedMemory(MemorySharer share) {
  share_memory_ = std::move(share);
  ours().flags |= kOffersSharedMemory;
  if (connecting_) output_.Patch(0, ours());
}

bool Handshake::ShareMemory() {
  return share_memory_ && (theirs().flags & kOffersSharedMemory) != 0 &&
         std::exchange(share_memory_, nullptr)(transcript_.proof);
}

std::span<std::byte> Handshake::Incoming() {
  CR_CHECK(pending());
  if (step_ == Step::kGreeting) return BytesOf(theirs());
  return step_ == Step::kProof ? BytesOf(transcript_.proof) : BytesOf(transcript_.verdict);
}

std::span<std::byte> Handshake::Space() { return Incoming().subspan(received_); }

void Handshake::Commit(std::size_t size) {
  CR_CHECK(size <= Space().size());
  received_ += size;
  if (step_ == Step::kGreeting) {
    refusal_ = OnGreeting();
  } else if (Space().empty()) {
    refusal_ = step_ == Step::kProof ? OnProof() : OnVerdict();
    step_ = Step::kDone;
  }
}

Bytes Handshake::TakeOutput() { return output_.Finish(); }

Handshake::Digest Handshake::Sign(std::size_t transcript_bytes) const {
  Digest digest;
  CR_CHECK(HMAC(EVP_sha256(), secret_.data(), static_cast<int>(secret_.size()),
                reinterpret_cast<const unsigned char*>(&transcript_), transcript_bytes,
                digest.data(), nullptr) != nullptr);
  return digest;
}

// Each proof covers the transcript before it. The two cover different lengths, so neither can be
// replayed as the other.
Handshake::Digest Handshake::ConnectingProof() const { return Sign(offsetof(Transcript, proof)); }

Handshake::Digest Handshake::AcceptingProof() const {
  return Sign(offsetof(Transcript, verdict) + offsetof(Verdict, proof));
}

// Explains a greeting with the wrong magic. A TLS client is sent this side's greeting, from which
// it can tell why it gets no further.
Status Handshake::OnWrongMagic() {
  const std::array<char, 8>& start = theirs().magic;
  const bool record = start[0] == (connecting_ ? kTlsAlert : kTlsHandshake);
  if (record && received_ < 2) return Ok();
  if (!record || start[1] != kTlsMajorVersion) {
    return Fail(Code::kFailedPrecondition, "is not a Chainring process; check the address");
  }
  const bool has_secret = (ours().flags & kHasSecret) != 0;
  if (connecting_) {
    if (received_ < kNeedsSharedKeyAlert.size()) return Ok();
    if (std::string_view(start.data(), kNeedsSharedKeyAlert.size()) != kNeedsSharedKeyAlert) {
      return Fail(Code::kUnauthenticated, "needs TLS and this process has none; give it --tls-ca");
    }
    if (!has_secret) return OnlyTheyHaveASecret(connecting_);
  } else {
    output_.Put(ours());
  }
  return Fail(Code::kUnauthenticated, "uses TLS and this process does not; {}",
              has_secret ? "give --plaintext to both ends, or to neither"
                         : "give both ends the same --secret-file, and certificates to both or to "
                           "neither");
}

// Each field is checked as it arrives, since another protocol or version may never send a greeting
// of this length.
Status Handshake::OnGreeting() {
  if (std::memcmp(theirs().magic.data(), kMagic.data(), std::min(received_, kMagic.size())) != 0) {
    return OnWrongMagic();
  }
  if (received_ < offsetof(Greeting, flags)) return Ok();
  const bool same_version = theirs().version == ours().version;
  if (same_version && received_ < sizeof(Greeting)) return Ok();

  if (!connecting_) output_.Put(ours());
  if (!same_version) return OtherVersion(theirs().version, ours().version);
  CR_RETURN_IF_ERROR(AgreeOnSecret());
  // The connecting side proves itself first, so that an attacker who connects gets nothing to test
  // guesses against.
  if (connecting_) {
    transcript_.proof = ConnectingProof();
    invited_ = ShareMemory();
    output_.Put(transcript_.proof);
  }
  step_ = connecting_ ? Step::kVerdict : Step::kProof;
  received_ = 0;
  return Ok();
}

Status Handshake::AgreeOnSecret() {
  const bool they_have_one = (theirs().flags & kHasSecret) != 0;
  if (they_have_one != ((ours().flags & kHasSecret) != 0)) {
    return they_have_one ? OnlyTheyHaveASecret(connecting_) : OnlyWeHaveASecret();
  }
  if (they_have_one || !choose_secret_) return Ok();
  const bool asked = (theirs().flags & kAsksForUserSecret) != 0;
  Result<std::string> chosen =
      choose_secret_(asked ? std::optional(theirs().fingerprint) : std::nullopt);
  if (!chosen.ok()) return chosen.status();
  secret_ = *std::move(chosen);
  return Ok();
}

Status Handshake::OnProof() {
  const bool reader = !Same(transcript_.proof, ConnectingProof());
  // The verdict is signed with the secret that the peer has, and the peer accepts no other. So a
  // reader cannot pose as a server to a holder of the full secret.
  if (reader && !read_secret_.empty()) secret_ = read_secret_;
  if (reader && !Same(transcript_.proof, ConnectingProof())) {
    output_.Put(Verdict{.outcome = Outcome::kWrongSecret});
    if ((ours().flags & kAsksForUserSecret) == 0) return WrongSecret();
    return Fail(Code::kUnauthenticated,
                "lacks the secret of this process's user; for other users, give the cluster and "
                "its clients a --secret-file");
  }
  const std::uint32_t allowed = connections_max_ - (reader ? connections_max_ / 4 : 0);
  Verdict& verdict = transcript_.verdict;
  verdict = {.outcome = reader ? Outcome::kAcceptedReadOnly : Outcome::kAccepted, .number = lanes_};
  Status status;
  if (lane() >= lanes_) {
    verdict.outcome = Outcome::kNoSuchLane;
    status = Fail(Code::kUnavailable, "asked for lane {} of {}", lane(), lanes_);
  } else if (connections_ >= allowed) {
    verdict = {.outcome = Outcome::kFull, .number = allowed};
    status = Fail(Code::kResourceExhausted,
                  "is over the limit of {} connections; raise --max-connections or `ulimit -n`",
                  allowed);
  } else if (ShareMemory()) {
    verdict.shared = 1;
  }
  verdict.proof = AcceptingProof();
  output_.Put(verdict);
  return status;
}

Status Handshake::OnVerdict() {
  const Verdict& verdict = transcript_.verdict;
  if (!Same(verdict.proof, AcceptingProof())) return WrongSecret();
  if (verdict.outcome == Outcome::kAccepted || read_only()) return Ok();
  if (verdict.outcome == Outcome::kFull) {
    return Fail(Code::kResourceExhausted,
                "is at its limit of {} connections; close some, or raise its --max-connections or "
                "`ulimit -n`",
                verdict.number);
  }
  return Fail(Code::kUnavailable,
              "has no lane {}, only {}; it may have restarted with fewer threads", lane(),
              verdict.number);
}

}  // namespace cr::transport
