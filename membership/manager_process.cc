#include "membership/manager_process.h"

#include <atomic>
#include <mutex>
#include <optional>
#include <random>
#include <thread>
#include <utility>

#include "core/base/limits.h"
#include "core/base/log.h"
#include "membership/etcd/candidate.h"
#include "membership/etcd/folder.h"
#include "membership/manager/manager_stats.h"
#include "storage/posting_disk.h"
#include "storage/rocks_disk.h"
#include "transport/loop.h"

namespace cr::membership {
namespace {

constexpr auto kObserveInterval = std::chrono::milliseconds(250);

std::uint64_t RandomId() {
  std::random_device device;
  return std::uniform_int_distribution<std::uint64_t>(1)(device);
}

ManagerIds RandomIds() { return {ClusterId{RandomId()}, RandomId()}; }

class Process final : public ManagerProcess {
 public:
  ~Process() override {
    Stop();
    Wait().IgnoreError();
  }

  Status Start(ManagerOptions options) {
    Result<EtcdOptions> etcd = Normalized(options.etcd);
    if (!etcd.ok()) return etcd.status();
    options.etcd = *std::move(etcd);
    const bool alone = options.etcd.urls.empty();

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
    if (alone) CR_RETURN_IF_ERROR(CreateManager(options));

    auto listener = transport::Listener::Create(options.listen, {loop_.get()});
    if (!listener.ok()) return listener.status();
    listener_ = *std::move(listener);
    address_ = listener_->address();
    Log(LogLevel::kInfo, "the manager listens on {}", address_);
    if (!alone)
      candidate_.emplace(options.config, options.etcd, options.dir, address_, *loop_, *disk_,
                         RandomIds);
    observer_ = std::move(options.observer);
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
  Status CreateManager(const ManagerOptions& options) {
    CR_RETURN_IF_ERROR(etcd::CheckNeverUsedWithEtcd(*disk_, options.dir));
    posting_disk_.emplace(*disk_, [this](auto work) { loop_->Post(std::move(work)); });
    auto manager = Manager::Create(options.config, RandomIds(), *loop_, *posting_disk_, *disk_);
    if (!manager.ok()) return manager.status();
    manager_ = *std::move(manager);
    loop_->Attach(manager_.get());
    return Ok();
  }

  void Run() {
    std::chrono::steady_clock::time_point observe_at;
    while (!stop_ && status_.ok()) {
      loop_->RunOnce(kTickInterval);
      status_ = candidate_ ? candidate_->Step() : manager_->halted();
      if (observer_ && std::chrono::steady_clock::now() >= observe_at) {
        observer_(candidate_ ? candidate_->CollectStats() : manager_->CollectStats());
        observe_at = std::chrono::steady_clock::now() + kObserveInterval;
      }
    }
    listener_.reset();
    candidate_.reset();
    // The disk must go before the loop, to which it posts until it is destroyed.
    disk_.reset();
    const std::scoped_lock lock(loop_mutex_);
    loop_.reset();
  }

  std::unique_ptr<Manager> manager_;  // Set only without etcd.
  std::mutex loop_mutex_;             // Keeps Stop from waking a loop that is being destroyed.
  std::unique_ptr<transport::Loop> loop_;
  std::unique_ptr<storage::Disk> disk_;
  std::optional<storage::PostingDisk> posting_disk_;
  std::unique_ptr<transport::Listener> listener_;
  std::optional<etcd::Candidate> candidate_;  // Set only with etcd.
  std::string address_;
  Observer observer_;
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
