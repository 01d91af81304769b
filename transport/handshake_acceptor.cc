#include "transport/handshake_acceptor.h"

#include "core/base/limits.h"
#include "core/base/log.h"
#include "transport/shared_memory/invitation.h"
#include "transport/stream/tls.h"

namespace cr::transport {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kAcceptsPerTurn = 64;
// This is about the time of one signature in a TLS handshake.
constexpr Duration kServingPerTurn = std::chrono::microseconds(500);
constexpr Duration kAcceptPause = std::chrono::milliseconds(20);
constexpr Duration kWarningInterval = std::chrono::seconds(10);

}  // namespace

HandshakeAcceptor::HandshakeAcceptor(std::unique_ptr<Acceptor> acceptor,
                                     std::vector<EventLoop*> lanes, PendingLimits limits,
                                     const ConnectionQuota& quota, std::string user_secret)
    : acceptor_(std::move(acceptor)),
      lanes_(std::move(lanes)),
      first_lane_(*lanes_.front()),
      limits_(limits),
      quota_(quota),
      user_secret_(std::move(user_secret)) {
  first_lane_.AddTurnHook(this);
}

HandshakeAcceptor::~HandshakeAcceptor() { first_lane_.RemoveTurnHook(this); }

Status HandshakeAcceptor::Open() {
  auto watcher =
      first_lane_.reactor().Watch(acceptor_->descriptor(), [this] { acceptable_ = true; });
  if (!watcher.ok()) return watcher.status();
  watcher_ = *std::move(watcher);
  watcher_->Arm();
  return Ok();
}

void HandshakeAcceptor::OnTurn() {
  if (acceptable_ && first_lane_.now() >= paused_until_) AcceptPeers();
  if (pending_.empty()) return;
  const Clock::time_point end = Clock::now() + kServingPerTurn;
  while (!ready_.empty()) {
    const PeerIterator peer = ready_.front();
    ready_.pop_front();
    peer->ready = false;
    peer->queued_time += first_lane_.now() - peer->ready_since;
    if (Serve(*peer)) Remove(peer);
    if (Clock::now() >= end) break;
  }
  while (!pending_.empty() &&
         first_lane_.now() - pending_.front().since >= first_lane_.options().connect_timeout) {
    Remove(pending_.begin());
  }
  if (!ready_.empty()) first_lane_.Wake();
}

void HandshakeAcceptor::AcceptPeers() {
  for (int count = 0; count < kAcceptsPerTurn; ++count) {
    if (pending_.size() >= limits_.pending_max) {
      // A peer is evicted only if another is known to wait. After the first accept, only the
      // watcher can tell that.
      if (count > 0) break;
      if (!EvictStalledPeer()) return;
    }
    Result<Accepted> accepted = acceptor_->Accept();
    if (!accepted.ok()) {
      LogThrottled(MessageOf(accepted.status()));
      // The process may be out of descriptors, and evicting a peer frees one.
      if (!EvictStalledPeer()) paused_until_ = first_lane_.now() + kAcceptPause;
      return;
    }
    if (accepted->stream == nullptr) break;
    Add(*std::move(accepted));
  }
  acceptable_ = false;
  watcher_->Arm();
}

void HandshakeAcceptor::Add(Accepted accepted) {
  const Options& options = first_lane_.options();
  if (options.tls != nullptr) accepted.stream = options.tls->Accept(std::move(accepted.stream));
  Handshake handshake =
      Handshake::Accepting(options.secret, static_cast<std::uint32_t>(lanes_.size()));
  handshake.AdmitReaders(options.read_secret);
  if (!user_secret_.empty()) handshake.RequireUserSecret(user_secret_, FingerprintOf(user_secret_));
  const auto peer = pending_.insert(pending_.end(), {Connection(accepted.peer), first_lane_.now()});
  if (const int tcp = accepted.stream->tcp_socket(); tcp >= 0 && options.kind == Kind::kAuto) {
    handshake.OfferSharedMemory([tcp, peer](const Handshake::Digest& proof) {
      peer->shared = shared_memory::AnswerInvitation(tcp, proof);
      return peer->shared != nullptr;
    });
  }
  peer->connection.Start(std::move(accepted.stream), std::move(handshake));
  peer->connection.stream().Watch(first_lane_.reactor(), [this, peer] { MarkReady(peer); });
  MarkReady(peer);
}

bool HandshakeAcceptor::EvictStalledPeer() {
  if (pending_.empty()) return false;
  const PendingPeer& oldest = pending_.front();
  const Duration until = oldest.ready ? oldest.ready_since : first_lane_.now();
  if (until - oldest.since - oldest.queued_time < limits_.stall_max) return false;
  Remove(pending_.begin());
  return true;
}

void HandshakeAcceptor::MarkReady(PeerIterator peer) {
  if (std::exchange(peer->ready, true)) return;
  peer->ready_since = first_lane_.now();
  ready_.push_back(peer);
}

bool HandshakeAcceptor::Serve(PendingPeer& peer) {
  Connection& connection = peer.connection;
  Handshake& handshake = connection.handshake();
  if (handshake.pending()) {
    handshake.SetOccupancy(quota_.taken(), quota_.most);
    if (!connection.AdvanceHandshake().ok()) return true;
    if (const Status& refusal = handshake.refusal(); !refusal.ok()) {
      LogThrottled(fmt::format("refused {}, which {}", connection.peer(), MessageOf(refusal)));
    }
  }
  if (connection.open()) {
    if (handshake.shares_memory()) {
      connection.MoveTo(std::move(peer.shared));
    } else {
      connection.stream().Unwatch();
    }
    connection.HoldQuota(quota_.token);
    EventLoop* lane = lanes_[handshake.lane()];
    lane->Adopt(std::move(connection));
    return true;
  }
  connection.Flush();
  // A refused peer that keeps sending is not waiting for the reason, so it is dropped.
  std::size_t bytes_left = 4 * kKiB;
  if (!handshake.pending() && (connection.Linger(bytes_left) || bytes_left == 0)) return true;
  connection.stream().Arm();
  return false;
}

void HandshakeAcceptor::Remove(PeerIterator peer) {
  if (peer->ready) ready_.remove(peer);
  pending_.erase(peer);
}

// Warnings are rate-limited, so that unauthenticated peers cannot fill the log.
void HandshakeAcceptor::LogThrottled(const std::string& line) {
  const bool quiet = first_lane_.now() < quiet_until_;
  if (!quiet) quiet_until_ = first_lane_.now() + kWarningInterval;
  Log(quiet ? LogLevel::kDebug : LogLevel::kWarning, "{}", line);
}

}  // namespace cr::transport
