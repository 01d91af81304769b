#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "core/base/bytes.h"
#include "core/base/limits.h"
#include "core/base/status.h"
#include "transport/stream/stream.h"

namespace cr::transport {

// What an accepting side with TLS answers to a greeting in the clear: a fatal TLS alert, from which
// the peer can tell what it lacks. The last byte is handshake_failure, or unknown_psk_identity.
inline constexpr std::string_view kNeedsCertificatesAlert{"\x15\x03\x03\x00\x02\x02\x28", 7};
inline constexpr std::string_view kNeedsSharedKeyAlert{"\x15\x03\x03\x00\x02\x02\x73", 7};

// One side of the exchange that opens every connection; docs/transport.md gives the format. It does
// no I/O and holds a fixed amount of memory: write out TakeOutput(), fill Space(), Commit, and
// repeat while it is pending.
class Handshake {
 public:
  // `version` differs from ours only in tests.
  static Handshake Connecting(std::string secret, std::uint32_t lane,
                              std::uint32_t version = kProtocolVersion);
  static Handshake Accepting(std::string secret, std::uint32_t lanes,
                             std::uint32_t version = kProtocolVersion);

  // Why the peer that sent `bytes`, the start of a greeting, cannot talk to this process, which
  // uses TLS with `certificates` or else with its secret. Reads on from the peer's name.
  static Status RefuseUnencrypted(std::span<const std::byte> bytes, bool connecting,
                                  bool certificates);

  // For a connecting side with no secret, when the peer was given none either. `choose` gets the
  // fingerprint of the user's secret that the peer asks for, or nothing if the peer is open to all.
  // It gives the secret to sign with, or a refusal.
  using SecretChooser = std::function<Result<std::string>(std::optional<std::uint32_t>)>;
  void ChooseSecretWith(SecretChooser choose) { choose_secret_ = std::move(choose); }
  // For an accepting side with no secret: it admits only peers that have this user's secret.
  void RequireUserSecret(std::string secret, std::uint32_t fingerprint);
  // For the accepting side: it also admits a peer that has this secret, as read-only.
  void AdmitReaders(std::string read_secret) { read_secret_ = std::move(read_secret); }
  // Likewise: it refuses a peer once `taken` has reached `most`, and a read-only one at three
  // quarters of that, so that readers cannot keep servers and workers out.
  void SetOccupancy(std::uint32_t taken, std::uint32_t most) {
    connections_ = taken;
    connections_max_ = most;
  }
  // Before the first Commit. Proofs then hold on this channel alone, so none can be relayed.
  void Bind(const ChannelBinding& binding) { transcript_.binding = binding; }

  // While pending. Never empty, and never reaches past the handshake into the first frame.
  std::span<std::byte> Space();
  void Commit(std::size_t size);
  // There may be some after a refusal too, which tells the peer why.
  Bytes TakeOutput();
  // While pending: ends it with a refusal that came from the stream.
  void Refuse(Status refusal) { refusal_ = std::move(refusal); }

  bool pending() const { return step_ != Step::kDone && refusal_.ok(); }
  bool passed() const { return step_ == Step::kDone && refusal_.ok(); }
  // Reads on from the peer's name: "needs a secret; ...".
  const Status& refusal() const { return refusal_; }
  // Once passed.
  std::uint32_t lane() const { return transcript_.hello.lane; }
  // Whether the connecting side, which may be this one, was admitted only to read.
  bool read_only() const { return transcript_.verdict.outcome == Outcome::kWelcomeToRead; }
  bool connecting() const { return connecting_; }

 private:
  enum class Step { kGreeting, kProof, kVerdict, kDone };  // What is being received.
  enum class Outcome : std::uint32_t {
    kWelcome = 1,
    kWrongSecret = 2,
    kNoSuchLane = 3,
    kWelcomeToRead = 4,
    kFull = 5,
  };
  using Digest = std::array<std::uint8_t, 32>;

  // Each side's first message. Only the magic and the version are the same in every version.
  struct Greeting {
    std::array<char, 8> magic;
    std::uint32_t version;
    std::uint32_t flags;        // Unknown ones are ignored, so later releases can offer more.
    std::uint32_t lane;         // Zero from the accepting side.
    std::uint32_t fingerprint;  // Of the user's secret, if the accepting side asks for that.
    Digest nonce;
  };
  struct Verdict {
    Outcome outcome;
    std::uint32_t number;  // Of lanes; with kFull, of the connections allowed.
    Digest proof;
  };
  struct Transcript {
    ChannelBinding binding;  // Not sent.
    Greeting hello;
    Greeting challenge;
    Digest proof;
    Verdict verdict;
  };
  static_assert(sizeof(Transcript) == 216 && std::has_unique_object_representations_v<Transcript>);

  Handshake(bool connecting, std::string secret, std::uint32_t version);

  Greeting& ours() { return connecting_ ? transcript_.hello : transcript_.challenge; }
  Greeting& theirs() { return connecting_ ? transcript_.challenge : transcript_.hello; }
  std::span<std::byte> Incoming();
  Digest Sign(std::size_t transcript_bytes) const;
  Digest ConnectingProof() const;
  Digest AcceptingProof() const;

  Status OnStranger();
  Status OnGreeting();
  Status AgreeOnSecret();
  Status OnProof();
  Status OnVerdict();

  bool connecting_;
  std::string secret_;  // The one that signs: the read-only one, once the peer has shown that.
  std::string read_secret_;
  SecretChooser choose_secret_;
  std::uint32_t lanes_ = 0;
  std::uint32_t connections_ = 0;
  std::uint32_t connections_max_ = UINT32_MAX;
  Step step_ = Step::kGreeting;
  std::size_t received_ = 0;  // Of the current step's message.
  Transcript transcript_{};
  ByteWriter output_;
  Status refusal_;
};

}  // namespace cr::transport
