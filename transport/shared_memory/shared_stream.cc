#include "transport/shared_memory/shared_stream.h"

#include <sys/socket.h>

#include <array>

#include "transport/shared_memory/borrower.h"
#include "transport/shared_memory/lender.h"
#include "transport/shared_memory/ring.h"
#include "transport/stream/reactor.h"

namespace cr::transport::shared_memory {
namespace {

// While its loop is awake the stream is polled, and the peer makes no system call for it. Before
// the loop sleeps, the stream sets `wake_for` and looks once more; the peer changes a count and
// then looks at `wake_for`. All four steps are sequentially consistent, so no wake-up is lost.
class SharedStream final : public Stream, private SharedPayloads, private Reactor::Polled {
 public:
  SharedStream(const std::shared_ptr<Region>& region, Side side, Descriptor socket)
      : lender_(region, side),
        borrower_(region, Opposite(side)),
        writer_(*region, side),
        reader_(*region, Opposite(side)),
        our_wake_for_(region->counters(side).wake_for),
        their_wake_for_(region->counters(Opposite(side)).wake_for),
        descriptor_(socket.get()),
        socket_(MakeTcpStream(socket.Release(), std::nullopt)) {}
  ~SharedStream() override {
    if (polled_) reactor_->Forget(*this);
  }

  void Watch(Reactor& reactor, std::function<void()> on_ready) override {
    reactor_ = &reactor;
    on_ready_ = on_ready;
    socket_->Watch(reactor, std::move(on_ready));
  }

  void Unwatch() override {
    if (std::exchange(polled_, false)) reactor_->Forget(*this);
    socket_->Unwatch();
  }

  void Arm() override {
    if (!ended_.ok()) return on_ready_();
    socket_->Arm();
    StartPolling();
  }

  // The socket is read first, so that all that the peer wrote before its end is in the ring by now.
  Result<std::size_t> Read(std::span<std::byte> space) override {
    CR_RETURN_IF_ERROR(damage_);
    std::array<std::byte, 4 * kKiB> wake_ups;
    if (ended_.ok()) ended_ = socket_->Read(wake_ups).status();
    const Result<std::size_t> size = reader_.Read(space);
    if (!size.ok()) return size;
    if (*size > 0) {
      WakePeer(kWakeForRoom);
    } else if (!ended_.ok()) {
      return ended_;
    }
    return size;
  }

  std::size_t Write(const SendQueue& queue) override {
    if (!damage_.ok()) return 0;
    // An answer is likely to follow, and need not wake a loop that is awake.
    StartPolling();
    const Result<std::size_t> size = writer_.Write(queue);
    if (!size.ok()) {
      damage_ = size.status();
      on_ready_();
      return 0;
    }
    if (*size > 0) WakePeer(kWakeForData);
    ring_full_ = *size < queue.size();
    return *size;
  }

  void Shutdown() override { socket_->Shutdown(); }
  bool Delivered() override { return true; }
  bool protects_bytes() const override { return true; }
  SharedPayloads* shared_payloads() override { return this; }
  bool verbs() const override { return false; }

 private:
  Buffer Allocate(std::size_t size) override { return lender_.Allocate(size); }

  bool HasRoom() override {
    heap_full_ = !lender_.HasRoom();
    if (heap_full_) StartPolling();
    return !heap_full_;
  }

  std::optional<PayloadReference> Lend(std::span<const Bytes> pieces, std::size_t size) override {
    return lender_.Lend(pieces, size);
  }

  Result<Borrowed> Borrow(PayloadReference reference, std::size_t size, bool in_place) override {
    Result<Borrowed> borrowed = borrower_.Borrow(reference, size, in_place);
    WakePeer(kWakeForRoom);
    return borrowed;
  }

  void Trim() override {
    writer_.Trim();
    lender_.Trim();
    borrower_.Trim();
  }

  bool Poll() override {
    const bool ring_freed = ring_full_ && writer_.ready();
    const bool heap_freed = heap_full_ && lender_.HasRoom();
    if (!ring_freed && !heap_freed && !reader_.ready()) return false;
    if (ring_freed) ring_full_ = false;
    if (heap_freed) heap_full_ = false;
    on_ready_();
    return true;
  }

  bool StopPolling() override {
    polled_ = false;
    our_wake_for_ = kWakeForData | (ring_full_ || heap_full_ ? kWakeForRoom : 0);
    return Poll();
  }

  void StartPolling() {
    if (std::exchange(polled_, true)) return;
    our_wake_for_.store(0, std::memory_order_relaxed);
    reactor_->StartPolling(*this);
  }

  // A failure needs no handling: a full socket holds wake-ups already, and Read sees a closed one.
  void WakePeer(std::uint32_t event) {
    if ((their_wake_for_ & event) == 0 || their_wake_for_.exchange(0) == 0) return;
    const char wake_up = 0;
    send(descriptor_, &wake_up, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
  }

  Lender lender_;  // Keeps the region mapped for the members below.
  Borrower borrower_;
  RingWriter writer_;
  RingReader reader_;
  std::atomic<std::uint32_t>& our_wake_for_;
  std::atomic<std::uint32_t>& their_wake_for_;
  int descriptor_;  // Owned by socket_.
  std::unique_ptr<Stream> socket_;

  Reactor* reactor_ = nullptr;
  std::function<void()> on_ready_;
  bool polled_ = false;
  // These two say what a sender is waiting for.
  bool ring_full_ = false;
  bool heap_full_ = false;
  Status ended_;   // Reported once the ring is empty.
  Status damage_;  // Reported at once.
};

}  // namespace

std::unique_ptr<Stream> MakeSharedStream(const std::shared_ptr<Region>& region, Side side,
                                         Descriptor socket) {
  return std::make_unique<SharedStream>(region, side, std::move(socket));
}

}  // namespace cr::transport::shared_memory
