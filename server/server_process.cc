#include "server/server_process.h"

#include <unistd.h>

#include <array>
#include <filesystem>
#include <mutex>
#include <random>
#include <thread>

#include "core/base/buffer_pool.h"
#include "core/base/limits.h"
#include "core/base/log.h"
#include "core/map/table_spec.h"
#include "server/disk_limit.h"
#include "server/frontend/lane_stats.h"
#include "server/journal/migrations.h"
#include "server/journal/recovery.h"
#include "server/journal/stored_lane.h"
#include "server/lane/lane.h"
#include "server/memory_limit.h"
#include "server/shutdown.h"
#include "server/updaters/plugins.h"
#include "storage/file_log.h"
#include "storage/posting_disk.h"
#include "storage/rocks_disk.h"

namespace cr::server {
namespace {

namespace fs = std::filesystem;

constexpr auto kObserveInterval = std::chrono::milliseconds(250);

Duration SteadyNow() {
  return std::chrono::duration_cast<Duration>(std::chrono::steady_clock::now().time_since_epoch());
}

// Unlike the steady clock, this one goes on while the machine is suspended.
Duration SinceBoot() {
  timespec time{};
  CR_CHECK(clock_gettime(CLOCK_BOOTTIME, &time) == 0);
  return std::chrono::seconds(time.tv_sec) + Duration(time.tv_nsec / 1000);
}

struct Store {
  std::unique_ptr<storage::Disk> disk;
  std::unique_ptr<storage::DeltaLogs> logs;
  std::vector<std::shared_ptr<StoredLane>> lanes;
};

using OpenedDisk = Result<std::unique_ptr<storage::Disk>>;

OpenedDisk OpenDisk(const ServerOptions& options) {
  return storage::OpenRocksDisk(options.dir, storage::Role::kServer,
                                DiskBufferBytes(options.memory_limit), StoreMigrations(),
                                ColdCacheBytes(options.memory_limit));
}

Result<Store> Load(OpenedDisk disk, const ServerOptions& options) {
  if (!disk.ok()) return disk.status();
  std::random_device random;
  std::uniform_int_distribution<std::uint64_t> ids(1);
  std::unique_ptr<storage::DeltaLogs> logs = storage::OpenFileLogs(options.dir);
  auto lanes = LoadStore(**disk, *logs,
                         {options.threads, storage::BootId(), DiskId{ids(random)},
                          StartId{ids(random)}, options.from_backup});
  if (!lanes.ok()) return lanes.status();
  return Store{*std::move(disk), std::move(logs), *std::move(lanes)};
}

// Moves the store's files to a hidden folder beside them, and returns that folder's path.
Result<std::string> SetAside(const std::string& dir) {
  try {
    fs::path aside;
    int number = 0;
    do {
      aside = fs::path(dir) / fmt::format(".damaged-{}", ++number);
    } while (!fs::create_directory(aside));
    for (const fs::path& path : std::vector<fs::path>(fs::directory_iterator(dir), {})) {
      const std::string name = path.filename().string();
      if (!name.starts_with('.') && name != "lost+found") fs::rename(path, aside / name);
    }
    return aside.string();
  } catch (const fs::filesystem_error& error) {
    return Fail(
        Code::kDataLoss,
        "the store in {} is damaged and cannot be moved aside ({}); start with an empty folder",
        dir, error.code().message());
  }
}

// A store that cannot be read at all is kept for inspection, and the server joins as a new one.
Result<Store> LoadOrReplace(OpenedDisk disk, const ServerOptions& options) {
  Result<Store> store = Load(std::move(disk), options);
  if (store.status().code() != Code::kDataLoss) return store;
  const Result<std::string> aside = SetAside(options.dir);
  if (!aside.ok()) return aside.status();
  Log(LogLevel::kError,
      "{}; moved it to {}, which can be deleted once the cluster is healthy, and starting empty",
      MessageOf(store.status()), *aside);
  return Load(OpenDisk(options), options);
}

Result<std::string> AddressToAdvertise(const ServerOptions& options, const std::string& bound) {
  std::string address = options.advertise.empty() ? bound : options.advertise;
  const std::size_t colon = address.rfind(':');
  const std::string port = colon == std::string::npos ? "" : address.substr(colon + 1);
  if (colon == 0 || port.empty() || port.size() > 5 ||
      port.find_first_not_of("0123456789") != std::string::npos || std::stoi(port) > 65535) {
    return Fail(Code::kInvalidArgument, "--advertise must be HOST:PORT, not '{}'", address);
  }
  const std::string host = address.substr(0, colon);
  if (host == "0.0.0.0" || host == "[::]") {
    return Fail(
        Code::kInvalidArgument,
        "others cannot connect to {}; give --advertise HOST:PORT with this machine's address",
        address);
  }
  return std::stoi(port) == 0 ? host + bound.substr(bound.rfind(':')) : address;
}

// Servers on one machine fail together, so the machine is their zone unless they are given another.
std::string HostName() {
  std::array<char, 256> name{};
  const bool usable =
      gethostname(name.data(), name.size() - 1) == 0 && CheckName("zone", name.data()).ok();
  return usable ? name.data() : "";
}

Status CheckOptions(const ServerOptions& options) {
  if (options.threads == 0 || options.threads > kLanesMax) {
    return Fail(Code::kInvalidArgument, "--threads must be from 1 to {}, not {}", kLanesMax,
                options.threads);
  }
  if (options.managers.empty())
    return Fail(Code::kInvalidArgument, "a server needs --manager HOST:PORT");
  return options.zone.empty() ? Ok() : CheckName("zone", options.zone);
}

class Process final : public ServerProcess {
 public:
  ~Process() override {
    Stop();
    Wait().IgnoreError();
  }

  Status Start(const ServerOptions& options) {
    CR_RETURN_IF_ERROR(CheckOptions(options));
    Result<std::vector<std::string>> updaters = LoadPlugins(options.plugins);
    if (!updaters.ok()) return updaters.status();
    LaneOptions lane_options{.managers = options.managers,
                             .zone = options.zone.empty() ? HostName() : options.zone,
                             .pid = static_cast<std::uint32_t>(getpid()),
                             .updaters = *std::move(updaters),
                             .elapsed = SinceBoot};
    observer_ = options.observer;
    if (observer_) lane_options.clock = SteadyNow;
    CR_RETURN_IF_ERROR(LimitBuffers(options.memory_limit, options.threads, lane_options.tuning));
    std::vector<transport::Loop*> loops;
    for (std::uint32_t lane = 0; lane < options.threads; ++lane) {
      Result<std::unique_ptr<transport::Loop>> loop = transport::Loop::Create(options.transport);
      if (!loop.ok()) return loop.status();
      loops.push_back(loops_.emplace_back(*std::move(loop)).get());
    }
    // Loading the store may take minutes, so a wrong folder or port is reported before the load.
    OpenedDisk disk = OpenDisk(options);
    if (!disk.ok() && disk.status().code() != Code::kDataLoss) return disk.status();
    Result<std::unique_ptr<transport::Listener>> listener =
        transport::Listener::Create(options.listen, loops);
    if (!listener.ok()) return listener.status();
    listener_ = *std::move(listener);
    Result<std::string> address = AddressToAdvertise(options, listener_->address());
    if (!address.ok()) return address.status();
    address_ = *std::move(address);

    Result<Store> store = LoadOrReplace(std::move(disk), options);
    if (!store.ok()) return store.status();
    disk_ = std::move(store->disk);
    logs_ = std::move(store->logs);
    lane_options.memory = MakeMemoryGauge(options.memory_limit, *disk_->cold());
    lane_options.disk_full = MakeDiskGauge(options.dir);
    lane_options.address = address_;
    lane_options.verbs = listener_->verbs();
    for (std::uint32_t lane = 0; lane < options.threads; ++lane) {
      transport::Loop* loop = loops[lane];
      const auto post = [loop](std::function<void()> work) { loop->Post(std::move(work)); };
      views_.push_back(std::make_unique<storage::PostingDisk>(*disk_, post));
      store->lanes[lane]->log->Attach(post);
      lanes_.push_back(Lane::Create(lane_options, store->lanes[lane], *loop, *views_.back()));
      loop->Attach(lanes_.back().get());
      shutdown_.AddLane(*lanes_.back());
    }
    for (std::uint32_t lane = 0; lane < options.threads; ++lane) {
      threads_.emplace_back([this, lane] { Run(lane); });
    }
    return Ok();
  }

  const std::string& address() const override { return address_; }
  void Leave() override { shutdown_.RequestLeave(); }
  void Stop() override { shutdown_.RequestStop(); }

  Status Wait() override {
    const std::lock_guard lock(wait_mutex_);
    if (threads_.empty()) return outcome_;
    for (std::thread& thread : std::exchange(threads_, {})) thread.join();
    listener_.reset();
    outcome_ = shutdown_.Finish(*disk_, *logs_);
    logs_.reset();
    disk_.reset();
    return outcome_;
  }

 private:
  void WakeLanes() {
    for (const std::unique_ptr<transport::Loop>& loop : loops_) loop->Wake();
  }

  void Run(std::uint32_t number) {
    transport::Loop& loop = *loops_[number];
    Lane& lane = *lanes_[number];
    Duration observe_at{};
    while (shutdown_.Step(number, SteadyNow())) {
      loop.RunOnce(kTickInterval);
      TrimPool();
      if (observer_ && SteadyNow() >= observe_at) {
        observer_(number, lane.CollectStats());
        observe_at = SteadyNow() + kObserveInterval;
      }
    }
  }

  // Each of these members may refer to those above it, and so must be destroyed before them. The
  // logs and the disk go first, because they post to the loops, and the disk holds the lock.
  std::vector<std::unique_ptr<transport::Loop>> loops_;
  std::unique_ptr<transport::Listener> listener_;
  std::vector<std::unique_ptr<storage::PostingDisk>> views_;
  std::vector<std::unique_ptr<Lane>> lanes_;
  std::unique_ptr<storage::Disk> disk_;
  std::unique_ptr<storage::DeltaLogs> logs_;
  std::string address_;
  Observer observer_;

  Shutdown shutdown_{[this] { WakeLanes(); }};
  std::mutex wait_mutex_;
  std::vector<std::thread> threads_;
  Status outcome_;
};

}  // namespace

Result<std::unique_ptr<ServerProcess>> ServerProcess::Start(const ServerOptions& options) {
  auto process = std::make_unique<Process>();
  CR_RETURN_IF_ERROR(process->Start(options));
  return process;
}

}  // namespace cr::server
