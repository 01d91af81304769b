#include "transport/stream/reactor.h"

// Asio 1.74 uses <utility> without including it.
#include <utility>

// The scheduler's mutex orders handlers already, and ThreadSanitizer rejects bare fences.
#define BOOST_ASIO_DISABLE_FENCED_BLOCK

#include <linux/sockios.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/posix/basic_stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <climits>
#include <cstring>
#include <tuple>
#include <vector>

#include "core/base/limits.h"
#include "transport/stream/poll_policy.h"
#include "transport/stream/socket_owner.h"

namespace cr::transport {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;
using Clock = std::chrono::steady_clock;
using Executor = asio::io_context::executor_type;
using Socket = asio::basic_stream_socket<tcp, Executor>;

class AsioWatcher final : public Reactor::Watcher {
 public:
  AsioWatcher(asio::io_context& io, std::function<void()> on_readable)
      : descriptor_(io), state_(std::make_shared<State>(State{std::move(on_readable)})) {}
  ~AsioWatcher() override {
    state_->on_readable = nullptr;
    descriptor_.release();
  }

  Status Assign(int descriptor) {
    error_code error;
    if (!descriptor_.assign(descriptor, error)) return Ok();
    return Fail(Code::kUnavailable, "cannot watch a descriptor: {}", ErrorText(error.value()));
  }

  // Asio's epoll is edge-triggered, but each async_wait registers anew and so sees the level.
  void Arm() override {
    if (std::exchange(state_->armed, true)) return;
    descriptor_.async_wait(asio::posix::descriptor_base::wait_read,
                           [state = state_](const error_code&) {
                             state->armed = false;
                             if (state->on_readable) state->on_readable();
                           });
  }

 private:
  // The state is shared with the handler, which may run after the watcher is destroyed.
  struct State {
    std::function<void()> on_readable;
    bool armed = false;
  };

  asio::posix::basic_stream_descriptor<Executor> descriptor_;
  std::shared_ptr<State> state_;
};

class AsioReactor final : public Reactor {
 public:
  // Asio opens its descriptors along with the first socket. Making one here lets Create report a
  // failure.
  AsioReactor() { const Socket first(io_); }

  void Wait(Duration wait_max) override {
    if (wait_max > Duration::zero()) {
      const Clock::time_point start = Clock::now();
      if (PollBriefly(start) || Sleep(wait_max)) {
        policy_.OnEvent(start, Clock::now());
      } else {
        policy_.OnTimeout();
      }
    } else {
      Poll();
    }
    // This is an exchange and not a store, so that this thread sees the writes that another made
    // before a Wake which found the flag already set.
    if (std::exchange(wake_seen_, false)) wake_posted_.exchange(false);
  }

  void Wake() override {
    if (!wake_posted_.exchange(true)) asio::post(io_, [this] { wake_seen_ = true; });
  }

  Result<std::unique_ptr<Watcher>> Watch(int descriptor,
                                         std::function<void()> on_readable) override {
    auto watcher = std::make_unique<AsioWatcher>(io_, std::move(on_readable));
    CR_RETURN_IF_ERROR(watcher->Assign(descriptor));
    return watcher;
  }

  void StartPolling(Polled& source) override { polled_.push_back(&source); }
  void Forget(Polled& source) override { std::erase(polled_, &source); }

  asio::io_context& io() { return io_; }

 private:
  // These three return whether an event came.
  bool Poll() {
    bool found = io_.poll() > 0;
    for (Polled* source : polled_) found = source->Poll() || found;
    return found;
  }

  bool PollBriefly(Clock::time_point start) {
    for (Clock::time_point now = start; policy_.MayPoll(start, now);) {
      if (Poll()) return true;
      // The peer that this loop waits for may itself be waiting for this core.
      sched_yield();
      const Clock::time_point before = std::exchange(now, Clock::now());
      policy_.OnYielded(before, now);
    }
    return false;
  }

  bool Sleep(Duration wait_max) {
    bool woken = false;
    for (Polled* source : polled_) woken = source->StopPolling() || woken;
    polled_.clear();
    woken = woken || io_.run_one_for(wait_max) > 0;
    return io_.poll() > 0 || woken;
  }

  PollPolicy policy_;
  std::vector<Polled*> polled_;
  asio::io_context io_{1};
  asio::executor_work_guard<Executor> keep_running_{io_.get_executor()};
  std::atomic<bool> wake_posted_ = false;
  bool wake_seen_ = false;
};

// A TcpStream waits by reading into a small buffer of its own. That needs no epoll_ctl for each
// wait, brings a short message in with the wake-up, and ties no large buffer to an idle connection.
class TcpStream final : public Stream {
 public:
  TcpStream(int descriptor, const std::optional<SocketAddress>& peer)
      : descriptor_(descriptor), peer_(peer) {}
  ~TcpStream() override {
    state_->on_ready = nullptr;
    if (!socket_) close(descriptor_);
  }

  void Watch(Reactor& reactor, std::function<void()> on_ready) override {
    state_->on_ready = std::move(on_ready);
    Socket socket(static_cast<AsioReactor&>(reactor).io());
    // Asio looks at the protocol only to open a socket, and this one is open.
    if (socket.assign(tcp::v4(), descriptor_, state_->error)) return;
    socket_.emplace(std::move(socket));
    if (socket_->non_blocking(true, state_->error)) return;
    if (peer_) Connect(*std::exchange(peer_, std::nullopt));
  }

  void Unwatch() override {
    CR_CHECK(!state_->reading);
    // A cancelled handler runs on the old thread, and so must not share the new state.
    state_->on_ready = nullptr;
    state_ = std::make_shared<State>(*state_);
    state_->blocked = false;
    if (socket_) socket_->release();
    socket_.reset();
  }

  void Arm() override {
    State& now = *state_;
    if (now.connecting || now.reading || now.error) return;
    CR_CHECK(now.begin == now.end);
    now.reading = true;
    socket_->async_read_some(asio::buffer(now.first),
                             [state = state_](const error_code& error, std::size_t size) {
                               state->reading = false;
                               state->begin = 0;
                               state->end = size;
                               state->more = size == state->first.size();
                               state->error = error;
                               state->Notify();
                             });
  }

  // The bytes that came with the wake-up are returned alone. They hold a frame's prefix, from which
  // the decoder learns where the rest belongs, so that it need not be copied there.
  Result<std::size_t> Read(std::span<std::byte> space) override {
    State& now = *state_;
    std::size_t size = std::min(space.size(), now.end - now.begin);
    std::memcpy(space.data(), now.first.data() + now.begin, size);
    now.begin += size;
    if (size == 0 && now.more) {
      error_code error;
      size = socket_->read_some(asio::buffer(space.data(), space.size()), error);
      now.more = size == space.size();
      if (error != asio::error::would_block) now.error = error;
    }
    if (size > 0 || !now.error) return size;
    if (now.error != asio::error::eof)
      return Status(Code::kUnavailable, ErrorText(now.error.value()));
    return Status(Code::kUnavailable,
                  write_error_ != 0 ? ErrorText(write_error_) : "closed by the other end");
  }

  // This calls sendmsg directly, because Asio writes at most 64 pieces at a time.
  std::size_t Write(const SendQueue& queue) override {
    if (state_->connecting || state_->blocked || state_->error || write_error_ != 0) return 0;
    std::array<iovec, IOV_MAX> vectors;
    msghdr message{.msg_iov = vectors.data()};
    std::size_t offered = 0;
    for (const Bytes& piece : queue.pieces()) {
      if (message.msg_iovlen == vectors.size() || offered >= kWriteBytesMax) break;
      const std::size_t size = std::min(piece.size(), kWriteBytesMax - offered);
      vectors[message.msg_iovlen++] = {const_cast<std::byte*>(piece.data()), size};
      offered += size;
    }
    const ssize_t result = sendmsg(descriptor_, &message, MSG_NOSIGNAL | MSG_DONTWAIT);
    if (result < 0 && errno != EAGAIN && errno != EINTR) {
      // The peer's last bytes may be unread. The shutdown makes Read report the failure after them.
      write_error_ = errno;
      shutdown(descriptor_, SHUT_RDWR);
      return 0;
    }
    const std::size_t written = std::max<ssize_t>(result, 0);
    if (written < offered) {
      state_->blocked = true;
      socket_->async_wait(Socket::wait_write, [state = state_](const error_code&) {
        state->blocked = false;
        state->Notify();
      });
    }
    return written;
  }

  void Shutdown() override {
    if (!std::exchange(shut_down_, true)) shutdown(descriptor_, SHUT_WR);
  }

  bool Delivered() override {
    // The FIN counts as a byte. It is not waited for, since its acknowledgement is often delayed.
    int unacknowledged = 0;
    return ioctl(descriptor_, SIOCOUTQ, &unacknowledged) != 0 ||
           unacknowledged <= (shut_down_ ? 1 : 0);
  }

  Result<std::optional<uid_t>> PeerUser() const override { return OwnerOfOtherEnd(descriptor_); }
  bool verbs() const override { return false; }
  int tcp_socket() const override { return descriptor_; }

 private:
  // Without this limit, a fast reader could keep one call going for the entire backlog.
  static constexpr std::size_t kWriteBytesMax = 4 * kMiB;

  // The state is shared with the handlers, which may run after the stream is destroyed.
  struct State {
    std::function<void()> on_ready;
    bool connecting = false;
    bool reading = false;
    bool blocked = false;
    bool more = false;  // The last read filled its space, so the socket may hold more.
    error_code error;
    std::size_t begin = 0;  // The unread part of `first`.
    std::size_t end = 0;
    std::array<std::byte, 4 * kKiB> first;

    void Notify() const {
      if (on_ready) on_ready();
    }
  };

  void Connect(const SocketAddress& peer) {
    tcp::endpoint endpoint;
    std::memcpy(endpoint.data(), peer.get(), peer.size());
    state_->connecting = true;
    socket_->async_connect(endpoint, [this, endpoint, state = state_](error_code error) {
      if (!state->on_ready) return;
      // A socket that dials a free local port can be given that port as its own, and reach itself.
      if (!error && socket_->local_endpoint(error) == endpoint) {
        // Closing with a reset frees the port at once for the server that is due there.
        std::ignore = socket_->set_option(Socket::linger(true, 0), error);
        error = asio::error::connection_refused;
      }
      state->connecting = false;
      state->error = error;
      state->Notify();
    });
  }

  int descriptor_;  // Owned by socket_ while that is set.
  std::optional<SocketAddress> peer_;
  std::shared_ptr<State> state_ = std::make_shared<State>();
  std::optional<Socket> socket_;
  int write_error_ = 0;
  bool shut_down_ = false;
};

}  // namespace

Result<std::unique_ptr<Reactor>> Reactor::Create() {
  try {
    return std::make_unique<AsioReactor>();
  } catch (const boost::system::system_error& error) {
    return Fail(Code::kResourceExhausted, "cannot start an event loop: {}; raise `ulimit -n`",
                ErrorText(error.code().value()));
  }
}

std::unique_ptr<Stream> MakeTcpStream(int socket, const std::optional<SocketAddress>& peer) {
  return std::make_unique<TcpStream>(socket, peer);
}

}  // namespace cr::transport
