#include "transport/event_loop.h"

#include <algorithm>
#include <mutex>
#include <new>
#include <system_error>
#include <thread>
#include <tuple>

#include "core/base/limits.h"
#include "core/base/log.h"
#include "transport/stream/tls.h"
#include "transport/verbs/cards.h"

namespace cr::transport {
namespace {

// One connection may read this much in a turn: a full frame and a little more.
constexpr std::size_t kReadBytesPerTurn = kPayloadBytesTarget + 256 * kKiB;
// One connection's frames are handled for about this long in a turn. Answers leave when the turn
// ends, so with long turns the peer and this process would alternate instead of working in
// parallel.
constexpr Duration kHandlingPerTurn = std::chrono::microseconds(100);
constexpr Duration kLinger = std::chrono::seconds(2);
constexpr Duration kLastLinger = std::chrono::milliseconds(500);
constexpr Duration kTrimInterval = std::chrono::seconds(1);
// A parsed header can take 70 times its size, so read-only peers get a lower limit. The header of
// their largest pull is below it.
constexpr std::size_t kReaderHeaderBytesMax = kMiB;

}  // namespace

// The mailbox is shared with the threads that look up names, which may outlive the loop.
struct EventLoop::Mailbox {
  std::mutex mutex;
  Reactor* reactor = nullptr;  // Null once the loop is gone.
  std::vector<std::function<void()>> posted;

  void Post(std::function<void()> work) {
    const std::lock_guard lock(mutex);
    if (reactor == nullptr) return;
    posted.push_back(std::move(work));
    reactor->Wake();
  }

  std::vector<std::function<void()>> Take(bool last = false) {
    const std::lock_guard lock(mutex);
    if (last) reactor = nullptr;
    return std::exchange(posted, {});
  }
};

Result<std::unique_ptr<Loop>> Loop::Create(const Options& options) {
  if (!options.read_secret.empty() &&
      (options.secret.empty() || options.secret == options.read_secret)) {
    return Fail(Code::kInvalidArgument,
                "--read-secret-file needs a --secret-file that holds another secret");
  }
  if (options.plaintext && options.tls != nullptr) {
    return Fail(Code::kInvalidArgument,
                "--plaintext cannot go with --tls-ca or --tls-cert, which encrypt; give only one");
  }
  Result<std::unique_ptr<Reactor>> reactor = Reactor::Create();
  if (!reactor.ok()) return reactor.status();
  if (options.kind != Kind::kTcp) CR_RETURN_IF_ERROR(TypeOfService().status());
  Options chosen = options;
  if (options.tls == nullptr && !options.secret.empty() && !options.plaintext) {
    Result<std::shared_ptr<const Tls>> tls = Tls::FromSecrets(options.secret, options.read_secret);
    if (!tls.ok()) return tls.status();
    chosen.tls = *std::move(tls);
  }
  auto loop = std::make_unique<EventLoop>(std::move(chosen), *std::move(reactor));
  if (options.kind == Kind::kVerbs && !loop->verbs().ok()) {
    return Fail(Code::kFailedPrecondition, "cannot use verbs: {}, or use --transport tcp",
                MessageOf(loop->verbs().status()));
  }
  return loop;
}

EventLoop::EventLoop(Options options, std::unique_ptr<Reactor> reactor)
    : options_(std::move(options)),
      reactor_(std::move(reactor)),
      dialer_(options_.kind, *reactor_),
      mailbox_(std::make_shared<Mailbox>()) {
  mailbox_->reactor = reactor_.get();
}

EventLoop::~EventLoop() {
  CR_CHECK(hooks_.empty());
  if (getpid() != creator_) {
    // A forked child shares the parent's epoll set and queue pairs. It leaks them on purpose, since
    // destroying them would break the parent's connections.
    new (std::nothrow)
        std::tuple(std::move(entries_), std::move(dialer_), std::move(reactor_), mailbox_);
    return;
  }
  mailbox_->Take(/*last=*/true);
  // Only connections that the Node has closed linger here, so the Node gets no further calls.
  const auto finished = [](const auto& item) {
    Entry& entry = *item.second;
    return !entry.close_deadline || !entry.connection.started() || entry.connection.Delivered();
  };
  const Clock::time_point deadline = Clock::now() + kLastLinger;
  for (;;) {
    Flush();
    absl::erase_if(entries_, finished);
    if (entries_.empty() || Clock::now() >= deadline) break;
    Wait(std::chrono::milliseconds(1));
    ServeReady();
  }
}

ConnectionId EventLoop::Connect(const Endpoint& endpoint) {
  Entry& entry = Add(Connection(endpoint.address));
  const Duration deadline = now_ + options_.connect_timeout;
  entry.dial = std::make_unique<Dial>(Dial{endpoint, deadline, deadline});
  timed_.insert(entry.id);

  const Result<HostPort> address = ParseAddress(endpoint.address);
  if (!address.ok()) {
    FailSoon(entry, address.status());
  } else if (address->port == 0) {
    FailSoon(entry, Fail(Code::kInvalidArgument,
                         "cannot reach {}: nothing listens on port 0; give the port that was bound",
                         endpoint.address));
  } else if (const std::optional<SocketAddress> numeric = NumericAddress(*address)) {
    dialer_.Plan(*entry.dial, {*numeric}, now_);
    TryNextRoute(entry);
  } else {
    LookUp(entry, *address);
  }
  return entry.id;
}

void EventLoop::Send(ConnectionId connection, OutFrame frame) {
  Entry* entry = Find(connection);
  if (entry == nullptr || entry->close_deadline || !entry->failure.ok()) return;
  if (const Status status = entry->connection.Send(std::move(frame)); !status.ok()) {
    Log(LogLevel::kError, "cannot send to {}: {}", entry->connection.peer(), MessageOf(status));
    FailSoon(*entry, status);
  }
  MarkUnflushed(*entry);
}

void EventLoop::Close(ConnectionId connection) {
  Entry* entry = Find(connection);
  if (entry == nullptr || entry->close_deadline) return;
  entry->close_deadline = now_ + kLinger;
  timed_.insert(connection);
  if (entry->dial && entry->dial->route && entry->failure.ok()) {
    dialer_.OnStalled(*entry->dial, now_);
  }
  if (entry->dial && entry->connection.backlog() == 0) FailSoon(*entry, {Code::kCancelled, ""});
  MarkReady(*entry);
}

std::size_t EventLoop::Backlog(ConnectionId connection) const {
  const Entry* entry = Find(connection);
  return entry == nullptr || entry->close_deadline ? 0 : entry->connection.backlog();
}

Buffer EventLoop::AllocatePayload(ConnectionId connection, std::size_t size) {
  const Entry* entry = Find(connection);
  SharedPayloads* shared = entry == nullptr ? nullptr : entry->connection.shared_payloads();
  // While verbs is in use, a large plain Buffer lies in the registered arena.
  return shared == nullptr ? Buffer(size) : shared->Allocate(size);
}

bool EventLoop::UsesSharedMemory(ConnectionId connection) const {
  const Entry* entry = Find(connection);
  return entry != nullptr && entry->connection.shared_payloads() != nullptr;
}

bool EventLoop::UsesVerbs(ConnectionId connection) const {
  const Entry* entry = Find(connection);
  return entry != nullptr && entry->connection.open() && entry->connection.stream().verbs();
}

void EventLoop::RunOnce(Duration wait_max) {
  CR_CHECK(node_ != nullptr);
  Wait(std::min(wait_max, std::chrono::ceil<Duration>(last_tick_ + kTickInterval - Clock::now())));
  for (TurnHook* hook : hooks_) hook->OnTurn();
  ServeReady();
  for (const std::function<void()>& work : mailbox_->Take()) work();
  Tick();
  EndTurn();
}

void EventLoop::EndTurn() {
  CR_CHECK(node_ != nullptr);
  node_->OnTurnEnd();
  Flush();
}

void EventLoop::Post(std::function<void()> work) { mailbox_->Post(std::move(work)); }

void EventLoop::Adopt(Connection connection) {
  Post([this, adopted = std::make_shared<Connection>(std::move(connection))] {
    Entry& entry = Add(std::move(*adopted));
    Watch(entry);
    node_->OnAccepted(entry.id);
  });
}

EventLoop::Entry* EventLoop::Find(ConnectionId id) const {
  const auto found = entries_.find(id);
  return found == entries_.end() ? nullptr : found->second.get();
}

EventLoop::Entry& EventLoop::Add(Connection connection) {
  last_id_ = Next(last_id_);
  return *(entries_[last_id_] = std::make_unique<Entry>(Entry{last_id_, std::move(connection)}));
}

void EventLoop::Watch(Entry& entry) {
  entry.connection.stream().Watch(*reactor_, [this, &entry] { MarkReady(entry); });
  MarkReady(entry);
  MarkUnflushed(entry);
}

void EventLoop::MarkReady(Entry& entry) {
  if (!std::exchange(entry.ready, true)) ready_.push_back(entry.id);
}

void EventLoop::MarkUnflushed(Entry& entry) {
  if (!std::exchange(entry.unflushed, true)) unflushed_.push_back(entry.id);
}

void EventLoop::FailSoon(Entry& entry, const Status& reason) {
  entry.failure.Update(reason);
  MarkReady(entry);
}

void EventLoop::End(Entry& entry, const Status& reason) {
  const ConnectionId id = entry.id;
  const bool closed = entry.close_deadline.has_value();
  timed_.erase(id);
  entries_.erase(id);
  if (!closed) node_->OnClosed(id, reason);
}

// The lookup runs on a detached thread, since getaddrinfo cannot be interrupted. Connections to one
// address share a lookup, so that retries pile up no threads while the name service hangs.
void EventLoop::LookUp(Entry& entry, const HostPort& address) {
  const std::string& text = entry.dial->endpoint.address;
  const auto [waiting, first] = looking_up_.try_emplace(text);
  waiting->second.push_back(entry.id);
  if (!first) return;
  try {
    std::thread([this, mailbox = mailbox_, address, text] {
      mailbox->Post([this, text, found = Resolve(address)] { OnLookedUp(text, found); });
    }).detach();
  } catch (const std::system_error& error) {
    OnLookedUp(text, Fail(Code::kUnavailable, "cannot start a thread to look up {}: {}",
                          address.host, ErrorText(error.code().value())));
  }
}

void EventLoop::OnLookedUp(const std::string& address,
                           const Result<std::vector<SocketAddress>>& found) {
  const auto waiting = looking_up_.extract(address);
  for (const ConnectionId id : waiting.mapped()) {
    Entry* entry = Find(id);
    if (entry == nullptr || !entry->failure.ok()) continue;
    if (found.ok()) {
      dialer_.Plan(*entry->dial, *found, now_);
      TryNextRoute(*entry);
    } else {
      FailSoon(*entry, found.status());
    }
  }
}

void EventLoop::TryNextRoute(Entry& entry) {
  Result<std::unique_ptr<Stream>> stream = dialer_.Next(*entry.dial, now_);
  if (!stream.ok()) return FailSoon(entry, stream.status());
  if (options_.tls != nullptr) {
    stream =
        options_.tls->Connect(*std::move(stream), ParseAddress(entry.dial->endpoint.address)->host);
  }
  Handshake handshake = Handshake::Connecting(options_.secret, entry.dial->endpoint.lane);
  handshake.ChooseSecretWith(
      [this, &entry](std::optional<std::uint32_t> fingerprint) -> Result<std::string> {
        const Result<std::optional<uid_t>> user = entry.connection.stream().PeerUser();
        if (!user.ok()) return user.status();
        return user_secrets_.SecretFor({entry.dial->route->address.loopback(), *user, fingerprint},
                                       options_.insecure);
      });
  if (entry.dial->route->sharing != Dial::Sharing::kNever) {
    handshake.OfferSharedMemory([&entry](const Handshake::Digest& proof) {
      entry.dial->invitation =
          shared_memory::Invitation::Open(entry.connection.stream().tcp_socket(), proof);
      return entry.dial->invitation.has_value();
    });
  }
  entry.connection.Start(*std::move(stream), std::move(handshake));
  Watch(entry);
}

// Streams are armed only just before the wait, so that arming never delays a reply or its reader.
void EventLoop::Wait(Duration wait_max) {
  for (const ConnectionId id : unarmed_) {
    Entry* entry = Find(id);
    if (entry != nullptr && !entry->ready) entry->connection.stream().Arm();
  }
  unarmed_.clear();
  reactor_->Wait(ready_.empty() && unflushed_.empty() ? wait_max : Duration::zero());
}

void EventLoop::ServeReady() {
  batch_.clear();
  batch_.swap(ready_);
  for (const ConnectionId id : batch_) {
    Entry* entry = Find(id);
    if (entry == nullptr) continue;
    entry->ready = false;
    if (const Status status = Serve(*entry); !status.ok()) End(*entry, status);
  }
}

// If this fails, the caller ends the connection.
Status EventLoop::Serve(Entry& entry) {
  CR_RETURN_IF_ERROR(entry.failure);
  Connection& connection = entry.connection;
  if (!connection.started()) return Ok();
  if (entry.dial) CR_RETURN_IF_ERROR(AdvanceHandshake(entry));

  std::size_t bytes_left = kReadBytesPerTurn;
  if (connection.open() || connection.stream().refused()) {
    if (!entry.close_deadline) {
      CR_RETURN_IF_ERROR(Deliver(entry, bytes_left));
    } else if (connection.Linger(bytes_left)) {
      return {Code::kCancelled, ""};
    }
  }
  if (bytes_left == 0) MarkReady(entry);
  unarmed_.push_back(entry.id);
  MarkUnflushed(entry);
  return Ok();
}

Status EventLoop::AdvanceHandshake(Entry& entry) {
  Connection& connection = entry.connection;
  if (const Status status = connection.AdvanceHandshake(); !status.ok()) {
    dialer_.OnFailed(*entry.dial, status);
    TryNextRoute(entry);
  } else if (!SettleSharing(entry)) {
    Dialer::OnNotShared(*entry.dial);
    connection.handshake().Refuse(entry.dial->failure);
    TryNextRoute(entry);
  } else if (connection.open()) {
    if (connection.shared_payloads() == nullptr) dialer_.OnPassed(*entry.dial);
    entry.dial.reset();
    if (!entry.close_deadline) timed_.erase(entry.id);
  } else if (const Status& refusal = connection.handshake().refusal(); !refusal.ok()) {
    // No further route is tried: the peer was reached, and a later error would hide its refusal.
    Status failure = Fail(refusal.code(), "{} {}", connection.peer(), MessageOf(refusal));
    if (entry.close_deadline || !connection.stream().refused()) return failure;
    // The connection lingers, since cutting off verbs would lose the TLS alert that tells the peer
    // why.
    entry.dial.reset();
    entry.close_deadline = now_ + kLinger;
    node_->OnClosed(entry.id, failure);
  }
  return Ok();
}

bool EventLoop::SettleSharing(Entry& entry) {
  const Handshake& handshake = entry.connection.handshake();
  const Dial& dial = *entry.dial;
  if (!handshake.shares_memory()) {
    return dial.route->sharing != Dial::Sharing::kRequired || !handshake.sharing_declined();
  }
  std::unique_ptr<Stream> stream = dial.invitation ? dial.invitation->TakeAnswer() : nullptr;
  if (stream == nullptr) return false;
  entry.connection.MoveTo(std::move(stream));
  Watch(entry);
  return true;
}

Status EventLoop::Deliver(Entry& entry, std::size_t& bytes_left) {
  const Clock::time_point end = Clock::now() + kHandlingPerTurn;
  while (!entry.close_deadline && entry.failure.ok()) {
    Result<std::optional<Frame>> frame = entry.connection.Receive(bytes_left);
    if (!frame.ok()) {
      Status lost = Fail(Code::kUnavailable, "lost the connection to {}: {}",
                         entry.connection.peer(), MessageOf(frame.status()));
      if (frame.status().code() == Code::kDataLoss) Log(LogLevel::kWarning, "{}", MessageOf(lost));
      return lost;
    }
    if (!frame->has_value()) break;
    (*frame)->read_only = entry.connection.peer_read_only();
    if ((*frame)->read_only && (*frame)->header.size() > kReaderHeaderBytesMax) {
      return Fail(Code::kResourceExhausted, "{} is read-only, and sent a header of over {} bytes",
                  entry.connection.peer(), kReaderHeaderBytesMax);
    }
    node_->OnFrame(entry.id, **std::move(frame));
    if (Clock::now() < end) continue;
    bytes_left = 0;
    break;
  }
  return Ok();
}

void EventLoop::Tick() {
  const Clock::time_point time = Clock::now();
  if (time - last_tick_ < kTickInterval) return;
  const Duration elapsed = std::min(std::chrono::floor<Duration>(time - last_tick_), kPingInterval);
  last_tick_ = time;
  now_ += elapsed;
  for (const ConnectionId id : timed_) CheckDeadline(*Find(id));
  if (now_ >= next_trim_) {
    next_trim_ = now_ + kTrimInterval;
    for (const auto& [id, entry] : entries_) {
      if (SharedPayloads* shared = entry->connection.shared_payloads()) shared->Trim();
    }
  }
  node_->OnTick(elapsed);
}

void EventLoop::CheckDeadline(Entry& entry) {
  if (!entry.failure.ok()) return;
  if (entry.close_deadline && now_ >= *entry.close_deadline) {
    return FailSoon(entry, {Code::kCancelled, ""});
  }
  if (!entry.dial || now_ < entry.dial->route_deadline) return;
  if (!entry.dial->route) {
    return FailSoon(entry, Fail(Code::kUnavailable,
                                "cannot look up {}: no answer; check the name service, or give an "
                                "IP address",
                                entry.connection.peer()));
  }
  dialer_.OnStalled(*entry.dial, now_);
  TryNextRoute(entry);
}

void EventLoop::Flush() {
  batch_.clear();
  batch_.swap(unflushed_);
  for (const ConnectionId id : batch_) {
    Entry* entry = Find(id);
    if (entry == nullptr) continue;
    entry->unflushed = false;
    const bool had_backlog = entry->connection.backlog() > 0;
    if (entry->connection.Flush()) MarkUnflushed(*entry);
    // A closed connection that has just drained is served once more, which shuts its stream down.
    if (entry->close_deadline && had_backlog && entry->connection.backlog() == 0) MarkReady(*entry);
  }
}

}  // namespace cr::transport
