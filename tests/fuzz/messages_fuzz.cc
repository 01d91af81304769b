// The message handlers of a lane, the manager and a client. A simulated cluster works and has
// faults as usual, while some of its frames are changed on their way. The promises cannot hold,
// since a changed value is as good as any other, but no process may crash, hang or allocate much.
#include <deque>
#include <map>

#include "core/base/log.h"
#include "tests/fuzz/mutate.h"
#include "tests/fuzz/traffic.h"
#include "tests/sim/chain_frames.h"

namespace cr::testing {
namespace {

using namespace std::chrono_literals;
using enum FrameType;

constexpr std::size_t kHeadBytes = 24;
constexpr std::size_t kStepBytes = 8 + Traffic::kCallBytes + kMutationBytes;
constexpr std::size_t kSteps = 90;

// A run keeps to one of these, so that the rest of the cluster goes on working.
const std::vector<std::vector<FrameType>> kVictims{
    {kPush, kPull, kQuery},
    {kChain},
    {kReply, kResponse},
    {kRequest},
    {kHeartbeat, kRegister, kPoll},
    {kMapUpdate},
    {kHello, kPing, kPong, kMapRequest, kGoodbye, kRegister},
    {kPush, kPull, kQuery, kChain, kReply, kResponse, kRequest, kHeartbeat, kPoll, kMapUpdate},
};

// Changes the next frame of a type, when told to.
class Meddler {
 public:
  void Arm(FrameType type, Choices how) { armed_[type].push_back(how); }

  void Tap(Frame& frame) {
    seen_[frame.type].push_back(frame);
    std::deque<Choices>& armed = armed_[frame.type];
    if (armed.empty()) return;
    Frame changed = frame;
    Change(changed, armed.front());
    armed.pop_front();
    if (changed.type == kRequest && RequestsLargeSketch(changed.header.text())) return;
    if (changed.type == kMapUpdate && ListsLargeSketch(changed.header.text())) return;
    frame = std::move(changed);
  }

 private:
  void Change(Frame& frame, Choices& input) {
    const std::size_t how = input.Below(32);
    if (how < 3) frame = input.Among(seen_[frame.type]);
    if (how == 3) frame = input.Among(input.Among(seen_).second);
    if (how == 4) frame.type = input.Among(seen_).first;
    if (how == 5) frame.map_version = MapVersion{Raw(frame.map_version) + 1 - input.Below(4)};
    if (how == 6) frame.read_only = true;
    if (how < 7 && input.Yes()) return;
    const bool payload = !frame.payload.empty() && input.Yes();
    Bytes& part = payload ? frame.payload : frame.header;
    std::string bytes(part.text());
    do {
      (payload ? MutateWords : MutateMessage)(bytes, input);
    } while (input.OneIn(4));
    part = Bytes::Copy(bytes);
    if (payload) sim::RenewChecksums(frame);
  }

  std::map<FrameType, std::deque<Choices>> armed_;
  std::map<FrameType, std::vector<Frame>> seen_;
};

void RestartManager(sim::Manager& manager, bool recover) {
  manager.Crash();
  manager.config.recover = recover;
  manager.Start();
}

void Fault(sim::Cluster& cluster, Choices& input) {
  sim::Server& server = input.Among(cluster.servers);
  const std::size_t how = input.Below(12);
  if (how < 2) server.Crash();
  if (how == 2) server.LosePower();
  if (how == 3) server.ReplaceDisk();
  if (how == 4) server.Leave();
  if (how == 5) server.free_bytes = input.Pick<std::int64_t>({-1, 1000, replication::kNoLimit});
  if (how == 6 && cluster.servers.size() < 4) cluster.AddServer();
  if (how == 7) cluster.world.Cut(server.machine, input.Among(cluster.servers).machine);
  if (how == 8) cluster.world.Cut(server.machine, cluster.manager.machine);
  if (how == 9) RestartManager(cluster.manager, input.OneIn(3));
  if (how > 9) cluster.world.RunFor(1300ms);  // For rows to expire, and silence to be noticed.
}

void Fuzz(Choices input) {
  Choices head = input.Part(kHeadBytes);
  const auto seed = head.Any<std::uint64_t>();
  const std::vector<FrameType>& types = head.Among(kVictims);
  const auto rarity = head.Pick<std::size_t>({1, 2, 6});
  Meddler meddler;
  sim::Cluster cluster(
      {.seed = seed,
       .threads = head.OneIn(4) ? 2U : 1U,
       .settings = {.arcs = 2,
                    .replicas = head.Pick({2U, 3U}),
                    .durability = head.Pick({Durability::kLog, Durability::kAsync}),
                    .flush_interval = 100ms,
                    .failure_timeout = 300ms},
       .rebuild_after = 100ms,
       .world = {.tick = 25ms},
       .tuning = kSmallTuning});
  cluster.manager.config.grace = 200ms;
  Traffic traffic(cluster.world, seed);
  traffic.Prepare();
  cluster.world.tap = [&](sim::Machine, sim::Machine, Frame& frame) { meddler.Tap(frame); };

  for (std::size_t step = 0; step < kSteps; ++step) {
    Choices choices = input.Part(kStepBytes);
    const Choices change = choices.Part(kMutationBytes);
    traffic.Call(choices.Part(Traffic::kCallBytes));
    if (choices.OneIn(rarity)) meddler.Arm(choices.Among(types), change);
    if (choices.OneIn(16)) Fault(cluster, choices);
    cluster.world.RunFor(choices.Pick<Duration>({300us, 2ms, 5ms, 25ms}));
    if (step % 8 != 0) continue;
    for (sim::Server& server : cluster.servers) server.Start();
    if (!cluster.manager.halted().ok()) RestartManager(cluster.manager, true);
  }
  cluster.world.tap = nullptr;
}

}  // namespace
}  // namespace cr::testing

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) {
  using namespace cr::testing;
  cr::SetDefaultLogLevel(cr::LogLevel::kOff);
  const std::vector input = Lengthened(bytes, size, kHeadBytes + kSteps * kStepBytes);
  Fuzz({input.data(), input.size()});
  return 0;
}
