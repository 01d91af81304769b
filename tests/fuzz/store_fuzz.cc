// The readers of a server's store and of the manager's. The disks are those of a simulated cluster,
// with some records changed and their checksums good. Whatever loads is then put to work.
#include <array>

#include "core/base/checksum.h"
#include "core/base/log.h"
#include "server/journal/recovery.h"
#include "server/journal/stored_lane.h"
#include "tests/fuzz/mutate.h"
#include "tests/fuzz/traffic.h"

namespace cr::testing {
namespace {

using namespace std::chrono_literals;
using storage::Space;

constexpr std::size_t kInputBytes = 512;
constexpr std::array kSpaces{Space::kMeta, Space::kLog, Space::kPages};

struct Record {
  std::string key;
  std::string value;
};
using Image = std::array<std::vector<Record>, kSpaces.size()>;

struct LogImage {
  std::uint64_t first_record = 0;
  std::vector<storage::LogRecord> records;
};

struct Sample {
  Image manager;
  Image server;
  std::vector<LogImage> logs;  // By lane.
};

LogImage ImageOf(storage::DeltaLog& log) {
  LogImage image;
  const auto keep = [&](std::uint64_t, const storage::LogRecord& record) {
    image.records.push_back(record);
  };
  const std::uint64_t next_record = log.Replay(keep).value().next_record;
  image.first_record = next_record - image.records.size();
  return image;
}

Image ImageOf(storage::Disk& disk) {
  Image image;
  for (const Space space : kSpaces) {
    const auto keep = [&](std::string_view key, const Result<Bytes>& value) {
      image[Raw(space)].push_back({std::string(key), std::string(value->text())});
      return true;
    };
    CR_CHECK(disk.Scan(space, "", storage::KeyAfter(""), keep).ok());
  }
  return image;
}

void Fill(storage::Disk& disk, const Image& image) {
  storage::WriteBatch batch{.sync = true};
  for (const Space space : kSpaces) {
    for (const Record& record : image[Raw(space)]) {
      batch.puts.push_back({space, record.key, {Bytes::Copy(record.value)}});
    }
  }
  CR_CHECK(disk.WriteNow(std::move(batch)).ok());
}

void Fill(sim::SimLog& log, const LogImage& image) {
  CR_CHECK(log.Reset(image.first_record).ok());
  for (const storage::LogRecord& record : image.records) log.AppendNow(record);
}

Sample MakeSample(std::uint8_t seed) {
  sim::Cluster cluster({.seed = seed,
                        .servers = 1,
                        .threads = 1 + seed / 2U % 2,
                        .settings = {.arcs = 2,
                                     .replicas = 1,
                                     .durability = seed % 2 ? Durability::kAsync : Durability::kLog,
                                     .flush_interval = 50ms},
                        .tuning = kSmallTuning});
  Traffic traffic(cluster.world, seed);
  traffic.Prepare();
  const std::vector calls = Lengthened(&seed, 1, 100 * Traffic::kCallBytes);
  for (std::size_t at = 0; at < calls.size(); at += Traffic::kCallBytes) {
    traffic.Call({&calls[at], Traffic::kCallBytes});
    cluster.world.RunFor(5ms);
  }
  sim::Server& server = cluster.servers[0];
  Sample sample{ImageOf(cluster.manager.disk), ImageOf(server.disk)};
  sample.logs.reserve(server.threads);
  for (std::uint32_t lane = 0; lane < server.threads; ++lane) {
    sample.logs.push_back(ImageOf(server.disk.OfLane(lane)));
  }
  return sample;
}

void Damage(std::vector<LogImage>& logs, Choices input) {
  std::vector<storage::LogRecord>& records = logs[input.Below(logs.size())].records;
  if (records.empty()) return;
  std::vector<storage::LoggedDelta>& deltas = records[input.Below(records.size())].deltas;
  storage::LoggedDelta& delta = deltas[input.Below(deltas.size())];
  const std::size_t how = input.Below(8);
  if (how == 0) {
    delta.arc = ArcId{input.Any<std::uint8_t>()};
  } else if (how == 1) {
    delta.position = input.Among(input.Among(records).deltas).position;
  } else {
    std::string body(delta.body.text());
    MutateWords(body, input);
    delta.body = Bytes::Copy(body);
    delta.checksum = Checksum(delta.body.span());
  }
}

void Damage(Image& image, Choices input) {
  const Space space = input.Among(kSpaces);
  std::vector<Record>& records = image[Raw(space)].empty() ? image[0] : image[Raw(space)];
  if (records.empty()) return;
  // Most records of the meta space are maps, and the few others come first.
  const std::size_t reach = input.Yes() ? records.size() : std::min<std::size_t>(records.size(), 6);
  Record& record = records[input.Below(reach)];
  const std::size_t how = input.Below(16);
  if (how == 0) {
    std::swap(record, records.back());
    records.pop_back();
  } else if (how == 1) {
    record.value = input.Among(records).value;
  } else if (how == 2) {
    MutateWords(record.key, input);
  } else if (record.key.starts_with("map/")) {
    std::string value = record.value;
    MutateMessage(value, input);
    if (!ListsLargeSketch(value)) record.value = value;
  } else {
    MutateWords(record.value, input);
  }
}

// What was accepted once must be accepted from a checkpoint or a copy, and be the same there.
void CheckCopies(server::StoredLane& lane) {
  for (auto& [arc, stored] : lane.arcs) {
    server::ArcState copy(arc);
    server::ArcState::Pass pass;
    while (const std::optional<Bytes> page = stored.state.NextPage(pass, kKiB)) {
      CR_CHECK(copy.Apply(*page, lane.map.map()).ok());
    }
    CR_CHECK(copy.Digest() == stored.state.Digest());
  }
}

void StartOrRecover(sim::Manager& manager) {
  try {
    manager.Start();
  } catch (const sim::Violation&) {
    manager.config.recover = true;
    manager.Start();
  }
}

void Fuzz(Choices input) {
  static const std::array samples{MakeSample(1), MakeSample(2), MakeSample(3), MakeSample(4)};
  sim::World world(input.Any<std::uint64_t>(), {.tick = 25ms});
  Sample sample = input.Among(samples);
  const bool of_manager = input.OneIn(4);
  const std::size_t damages = input.Below(5);
  for (std::size_t i = 0; i < damages; ++i) {
    if (!of_manager && input.OneIn(3)) {
      Damage(sample.logs, input.Part(4 + kMutationBytes));
      continue;
    }
    Damage(of_manager ? sample.manager : sample.server, input.Part(4 + kMutationBytes));
  }

  sim::Manager manager(world, {.grace = 50ms});
  sim::Server server(world, kSmallTuning);
  Fill(manager.disk, sample.manager);
  Fill(server.disk, sample.server);
  for (std::uint32_t lane = 0; lane < sample.logs.size(); ++lane) {
    Fill(server.disk.OfLane(lane), sample.logs[lane]);
  }
  if (damages > 0 && input.OneIn(16)) server.disk.Corrupt(input.Among(kSpaces));
  server.threads = input.Pick({1U, 2U});
  if (!of_manager) {
    const auto lanes = server::LoadStore(server.disk, server.disk,
                                         {server.threads, "boot 0", DiskId{1}, StartId{1}});
    CR_CHECK(lanes.ok() || damages > 0);
    if (!lanes.ok()) return;
    for (const auto& lane : *lanes) CheckCopies(*lane);
    if (!input.OneIn(4)) return;  // The rest takes far longer.
  }

  StartOrRecover(manager);
  server.Start();
  Traffic traffic(world, input.Between(1, 8));
  world.RunFor(100ms);
  for (int call = 0; call < 24; ++call) {
    traffic.Call(input.Part(Traffic::kCallBytes));
    world.RunFor(5ms);
  }
  if (input.OneIn(4)) world.RunFor(1300ms);  // For rows and sessions to expire.
}

}  // namespace
}  // namespace cr::testing

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) {
  using namespace cr::testing;
  cr::SetDefaultLogLevel(cr::LogLevel::kOff);
  const std::vector input = Lengthened(bytes, size, kInputBytes);
  Fuzz({input.data(), input.size()});
  return 0;
}
