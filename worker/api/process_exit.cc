#include "worker/api/process_exit.h"

#include <pthread.h>

#include <atomic>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "core/base/log.h"
#include "worker/api/closing.h"

namespace chainring::internal {
namespace {

struct Process {
  std::mutex mutex;
  std::vector<std::weak_ptr<ClientState>> clients;
  std::vector<std::shared_ptr<ClientState>> inherited;
  std::atomic<bool> lost = false;
};

// Never destroyed, since exit handlers use it. A forked child makes it anew, because a thread that
// it lacks may have held the lock. It allocates nothing for that, as the same is true of an
// allocator's locks.
Process& ThisProcess() {
  static Process* process = nullptr;
  [[maybe_unused]] static const int registered = [] {
    process = new Process;
    return pthread_atfork(nullptr, nullptr, [] { std::construct_at(process); });
  }();
  return *process;
}

void FlushOpenClients(int status, void* /*argument*/) {
  std::unique_lock lock(ThisProcess().mutex);
  const std::vector<std::weak_ptr<ClientState>> clients = ThisProcess().clients;
  lock.unlock();
  for (const std::weak_ptr<ClientState>& weak : clients) {
    if (const std::shared_ptr<ClientState> client = weak.lock()) {
      FlushForExit(*client, status == 0 ? Ending::kFinish : Ending::kAbandon);
    }
  }
}

// glibc lets a handler call exit again: the remaining handlers run, and the new status counts.
void FailIfLost(int status, void* /*argument*/) {
  if (status == 0 && LossReported()) std::exit(EXIT_FAILURE);
}

// Handlers and static destructors run last to first, so this one follows the destructor of every
// static Client.
[[gnu::constructor(101)]] void RegisterFailIfLost() { on_exit(FailIfLost, nullptr); }

}  // namespace

void FlushAtExit(const std::shared_ptr<ClientState>& client) {
  // Registered only now, the handler runs before those of the libraries that a connection uses.
  [[maybe_unused]] static const int registered = on_exit(FlushOpenClients, nullptr);
  Process& process = ThisProcess();
  const std::lock_guard lock(process.mutex);
  std::erase_if(process.clients, [](const auto& other) { return other.expired(); });
  process.clients.push_back(client);
}

void NeverDestroy(std::shared_ptr<ClientState> client) {
  const std::lock_guard lock(ThisProcess().mutex);
  ThisProcess().inherited.push_back(std::move(client));
}

void ReportLoss(const cr::Status& cause) {
  ThisProcess().lost = true;
  cr::Log(cr::LogLevel::kError,
          "chainring: writes may be lost, and no call has said so, so this process will exit with "
          "a failure: {}",
          cr::MessageOf(cause));
}

bool LossReported() { return ThisProcess().lost; }

}  // namespace chainring::internal
