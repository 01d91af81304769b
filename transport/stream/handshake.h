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

// An accepting side with TLS answers a plaintext greeting with one of these fatal TLS alerts, from
// which the peer can tell what it lacks. The last byte is handshake_failure or
// unknown_psk_identity.
inline constexpr std::string_view kNeedsCertificatesAlert{"\x15\x03\x03\x00\x02\x02\x28", 7};
inline constexpr std::string_view kNeedsSharedKeyAlert{"\x15\x03\x03\x00\x02\x02\x73", 7};

// One side of the exchange that opens every connection. The structs below are its wire format. It
// does no I/O and holds a fixed amount of memory: write out TakeOutput(), fill Space(), Commit, and
// repeat while it is pending.
class Handshake {
 public:
  using Digest = std::array<std::uint8_t, 32>;

  // Only tests pass a `version`.
  static Handshake Connecting(std::string secret, std::uint32_t lane,
                              std::uint32_t version = kProtocolVersion);
  static Handshake Accepting(std::string secret, std::uint32_t lanes,
                             std::uint32_t version = kProtocolVersion);

  // Explains why a peer that sent `bytes`, the start of a plaintext greeting, cannot talk to this
  // process, which uses TLS with `certificates` or else with its secret. The message is to follow
  // the peer's name.
  static Status RefuseUnencrypted(std::span<const std::byte> bytes, bool connecting,
                                  bool certificates);

  // A connecting side with no secret calls `choose` if the peer was given none either. `choose`
  // gets the fingerprint of the user's secret that the peer asks for, or nothing if the peer is
  // open to all. It returns the secret to sign with, or a refusal.
  using SecretChooser = std::function<Result<std::string>(std::optional<std::uint32_t>)>;
  void ChooseSecretWith(SecretChooser choose) { choose_secret_ = std::move(choose); }
  // Makes an accepting side with no secret admit only peers that have this user's secret.
  void RequireUserSecret(std::string secret, std::uint32_t fingerprint);
  // Makes the accepting side also admit peers that have this secret, as read-only.
  void AdmitReaders(std::string read_secret) { read_secret_ = std::move(read_secret); }
  // Makes the accepting side refuse a peer once `taken` has reached `most`. A read-only peer is
  // refused at three quarters of that, so that readers cannot keep servers and workers out.
  void SetOccupancy(std::uint32_t taken, std::uint32_t most) {
    connections_ = taken;
    connections_max_ = most;
  }
  // Offers to share memory. Call this before the first TakeOutput. If both sides offer, each calls
  // `share` with the connecting side's proof: that side before it sends the proof, and the other
  // once it has admitted the peer. `share` returns whether its side has done its part.
  using MemorySharer = std::function<bool(const Digest& proof)>;
  void OfferSharedMemory(MemorySharer share);
  // Ties the proofs to this channel, so that none can be relayed. Call this before the first
  // Commit.
  void Bind(const ChannelBinding& binding) { transcript_.binding = binding; }

  // Returns where to read to, while the handshake is pending. The space is never empty, and never
  // reaches past the handshake into the first frame.
  std::span<std::byte> Space();
  void Commit(std::size_t size);
  // There may be output after a refusal too, which tells the peer the reason.
  Bytes TakeOutput();
  // Ends a pending handshake with a refusal that came from the stream.
  void Refuse(Status refusal) { refusal_ = std::move(refusal); }

  bool pending() const { return step_ != Step::kDone && refusal_.ok(); }
  bool passed() const { return step_ == Step::kDone && refusal_.ok(); }
  // The refusal's message is to follow the peer's name, as in "needs a secret; ...".
  const Status& refusal() const { return refusal_; }
  // Valid once the handshake has passed.
  std::uint32_t lane() const { return transcript_.hello.lane; }
  // Whether the connecting side, which may be this one, was admitted only to read.
  bool read_only() const { return transcript_.verdict.outcome == Outcome::kAcceptedReadOnly; }
  bool connecting() const { return connecting_; }
  // Whether the handshake has passed, and frames are to go through shared memory.
  bool shares_memory() const { return passed() && transcript_.verdict.shared == 1; }
  // Whether the connecting side knows by now that no memory will be shared.
  bool sharing_declined() const {
    return passed() ? !shares_memory() : pending() && step_ == Step::kVerdict && !invited_;
  }

 private:
  enum class Step { kGreeting, kProof, kVerdict, kDone };  // The message being received.
  enum class Outcome : std::uint16_t {
    kAccepted = 1,
    kWrongSecret = 2,
    kNoSuchLane = 3,
    kAcceptedReadOnly = 4,
    kFull = 5,
  };

  // Each side's first message. Only the magic and the version are the same in every version.
  struct Greeting {
    std::array<char, 8> magic;
    std::uint32_t version;
    std::uint32_t flags;  // Unknown flags are ignored, so later releases can add more.
    std::uint32_t lane;   // Zero from the accepting side.
    // Identifies the user's secret, if the accepting side asks for it.
    std::uint32_t fingerprint;
    Digest nonce;
  };
  struct Verdict {
    Outcome outcome;
    std::uint16_t shared;  // One if the accepting side has sent memory to share.
    std::uint32_t number;  // The number of lanes or, with kFull, of connections allowed.
    Digest proof;
  };
  struct Transcript {
    ChannelBinding binding;  // The binding is signed, but not sent.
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

  bool ShareMemory();
  Status OnWrongMagic();
  Status OnGreeting();
  Status AgreeOnSecret();
  Status OnProof();
  Status OnVerdict();

  bool connecting_;
  std::string secret_;  // The signing secret. It becomes `read_secret_` for a read-only peer.
  std::string read_secret_;
  SecretChooser choose_secret_;
  MemorySharer share_memory_;
  bool invited_ = false;  // Whether the connecting side is ready to receive memory.
  std::uint32_t lanes_ = 0;
  std::uint32_t connections_ = 0;
  std::uint32_t connections_max_ = UINT32_MAX;
  Step step_ = Step::kGreeting;
  std::size_t received_ = 0;  // The bytes received of the current step's message.
  Transcript transcript_{};
  ByteWriter output_;
  Status refusal_;
};

}  // namespace cr::transport
