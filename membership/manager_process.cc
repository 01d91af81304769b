#include "membership/manager_process.h"

#include <atomic>
#include <mutex>
#include <optional>
#include <random>
#include <thread>
#include <utility>

#include "core/limits.h"
#include "core/log.h"
#include "storage/posting_disk.h"
#include "storage/rocks_disk.h"
#include "transport/loop.h"

namespace cr::membership {
namespace {

std::uint64_t RandomId() {
  std::random_device device;
  return std::uniform_int_distribution<std::uint64_t>(1)(device);
}

class Process final : public ManagerProcess {
 public:
  ~Process() override {
    Stop();
    Wait().IgnoreError();
  }

  Status Start(const ManagerOptions& options) {
    transport::Options tcp = options.transport;
    tcp.kind = transport::Kind::kTcp;
    auto loop = transport::Loop::Create(tcp);
    if (!loop.ok()) return loop.status();
    loop_ = *std::move(loop);

    auto disk = storage::OpenRocksDisk(options.dir, storage::Role::kManager);
    if (absl::IsDataLoss(disk.status())) {
      return Fail(Code::kDataLoss, "{}; start the manager on an empty --dir with --recover",
                  MessageOf(disk.status()));
    }
    if (!disk.ok()) return disk.status();
    disk_ = *std::move(disk);
    posting_disk_.emplace(*disk_, [this](auto work) { loop_->Post(std::move(work)); });

    auto manager = Manager::Create(options.config, {ClusterId{RandomId()}, RandomId()}, *loop_,
                                   *posting_disk_);
    if (!manager.ok()) return manager.status();
    manager_ = *std::move(manager);
    loop_->Attach(manager_.get());

    auto listener = transport::Listener::Create(options.listen, {loop_.get()});
    if (!listener.ok()) return listener.status();
    listener_ = *std::move(listener);
    address_ = listener_->address();
    Log(LogLevel::kInfo, "the manager listens on {}", address_);
    thread_ = std::thread([this] { Run(); });
    return Ok();
  }

  const std::string& address() const override { return address_; }

  void Stop() override {
    stop_ = true;
    const std::scoped_lock lock(loop_mutex_);
    if (loop_) loop_->Wake();
  }

  Status Wait() override {
    const std::scoped_lock lock(join_mutex_);
    if (thread_.joinable()) thread_.join();
    return status_;
  }

 private:
  void Run() {
    while (!stop_ && manager_->halted().ok()) loop_->RunOnce(kTickInterval);
    status_ = manager_->halted();
    listener_.reset();
    // The disk posts to the loop until it is destroyed.
    disk_.reset();
    const std::scoped_lock lock(loop_mutex_);
    loop_.reset();
  }

  std::unique_ptr<Manager> manager_;
  std::mutex loop_mutex_;  // Keeps Stop from waking a loop that is being destroyed.
  std::unique_ptr<transport::Loop> loop_;
  std::unique_ptr<storage::Disk> disk_;
  std::optional<storage::PostingDisk> posting_disk_;
  std::unique_ptr<transport::Listener> listener_;
  std::string address_;
  std::atomic<bool> stop_ = false;
  std::mutex join_mutex_;
  std::thread thread_;
  Status status_;
};

}  // namespace

Result<std::unique_ptr<ManagerProcess>> ManagerProcess::Start(const ManagerOptions& options) {
  auto process = std::make_unique<Process>();
  CR_RETURN_IF_ERROR(process->Start(options));
  return std::unique_ptr<ManagerProcess>(std::move(process));
}

}  // namespace cr::membership
