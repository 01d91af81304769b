#include "transport/handshake_acceptor.h"

#include "core/base/limits.h"
#include "core/base/log.h"
#include "transport/stream/tls.h"

namespace cr::transport {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kAcceptsPerTurn = 64;
// About one signature of a TLS handshake.
constexpr Duration kServingPerTurn = std::chrono::microseconds(500);
constexpr Duration kAcceptPause = std::chrono::milliseconds(20);
constexpr Duration kComplaintInterval = std::chrono::seconds(10);

}  // namespace

Door::Door(std::unique_ptr<Acceptor> acceptor, std::vector<EventLoop*> lanes, Crowding crowding,
           const Seats& seats, std::string user_secret)
    : acceptor_(std::move(acceptor)),
      lanes_(std::move(lanes)),
      home_(*lanes_.front()),
      crowding_(crowding),
      seats_(seats),
      user_secret_(std::move(user_secret)) {
  home_.AddGuest(this);
}

Door::~Door() { home_.RemoveGuest(this); }

Status Door::Open() {
  auto watcher = home_.reactor().Watch(acceptor_->descriptor(), [this] { knocked_ = true; });
  if (!watcher.ok()) return watcher.status();
  watcher_ = *std::move(watcher);
  watcher_->Arm();
  return Ok();
}

void Door::OnTurn() {
  if (knocked_ && home_.now() >= paused_until_) Admit();
  if (strangers_.empty()) return;
  const Clock::time_point end = Clock::now() + kServingPerTurn;
  while (!ready_.empty()) {
    const Place stranger = ready_.front();
    ready_.pop_front();
    stranger->ready = false;
    stranger->excused += home_.now() - stranger->ready_since;
    if (Serve(stranger->connection)) Remove(stranger);
    if (Clock::now() >= end) break;
  }
  while (!strangers_.empty() &&
         home_.now() - strangers_.front().since >= home_.options().connect_timeout) {
    Remove(strangers_.begin());
  }
  if (!ready_.empty()) home_.Wake();
}

void Door::Admit() {
  for (int count = 0; count < kAcceptsPerTurn; ++count) {
    if (strangers_.size() >= crowding_.strangers_max) {
      // Only while somebody is known to wait, which takes the watcher to tell again.
      if (count > 0) break;
      if (!MakeRoom()) return;
    }
    Result<Accepted> accepted = acceptor_->Accept();
    if (!accepted.ok()) {
      Complain(MessageOf(accepted.status()));
      // It may be a descriptor that is lacking.
      if (!MakeRoom()) paused_until_ = home_.now() + kAcceptPause;
      return;
    }
    if (accepted->stream == nullptr) break;
    Add(*std::move(accepted));
  }
  knocked_ = false;
  watcher_->Arm();
}

void Door::Add(Accepted accepted) {
  const Options& options = home_.options();
  if (options.tls != nullptr) accepted.stream = options.tls->Accept(std::move(accepted.stream));
  Handshake handshake =
      Handshake::Accepting(options.secret, static_cast<std::uint32_t>(lanes_.size()));
  handshake.AdmitReaders(options.read_secret);
  if (!user_secret_.empty()) handshake.RequireUserSecret(user_secret_, FingerprintOf(user_secret_));
  const auto stranger =
      strangers_.insert(strangers_.end(), {Connection(accepted.peer), home_.now()});
  stranger->connection.Start(std::move(accepted.stream), std::move(handshake));
  stranger->connection.stream().Watch(home_.reactor(), [this, stranger] { MarkReady(stranger); });
  MarkReady(stranger);
}

bool Door::MakeRoom() {
  if (strangers_.empty()) return false;
  const Stranger& oldest = strangers_.front();
  const Duration until = oldest.ready ? oldest.ready_since : home_.now();
  if (until - oldest.since - oldest.excused < crowding_.patience) return false;
  Remove(strangers_.begin());
  return true;
}

void Door::MarkReady(Place stranger) {
  if (std::exchange(stranger->ready, true)) return;
  stranger->ready_since = home_.now();
  ready_.push_back(stranger);
}

bool Door::Serve(Connection& connection) {
  Handshake& handshake = connection.handshake();
  if (handshake.pending()) {
    handshake.SetOccupancy(seats_.taken(), seats_.most);
    if (!connection.Greet().ok()) return true;
    if (const Status& refusal = handshake.refusal(); !refusal.ok()) {
      Complain(fmt::format("refused {}, which {}", connection.peer(), MessageOf(refusal)));
    }
  }
  if (connection.open()) {
    connection.stream().Unwatch();
    connection.Hold(seats_.token);
    EventLoop* lane = lanes_[handshake.lane()];
    lane->Adopt(std::move(connection));
    return true;
  }
  connection.Flush();
  // A refused peer that goes on talking is not waiting to hear why.
  std::size_t budget = 4 * kKiB;
  if (!handshake.pending() && (connection.Linger(budget) || budget == 0)) return true;
  connection.stream().Arm();
  return false;
}

void Door::Remove(Place stranger) {
  if (stranger->ready) ready_.remove(stranger);
  strangers_.erase(stranger);
}

// Strangers must not be able to fill the log.
void Door::Complain(const std::string& line) {
  const bool quiet = home_.now() < quiet_until_;
  if (!quiet) quiet_until_ = home_.now() + kComplaintInterval;
  Log(quiet ? LogLevel::kDebug : LogLevel::kWarning, "{}", line);
}

}  // namespace cr::transport
