#include "cli/bench/serving.h"

#include <future>

namespace cr::bench {

void Served::Add(const Served& other) {
  reads.Add(other.reads);
  training.Add(other.training);
}

cli::Json::Members Served::JsonMembers() const {
  cli::Json::Members members = reads.JsonMembers();
  members.emplace_back("reads_per_second", reads.PerSecond(reads.steps));
  members.emplace_back("trained_keys_per_second", training.PerSecond(training.keys));
  return members;
}

Served Serve(Run& reader, Run* trainer, chainring::Seconds length, std::uint32_t reads_per_second) {
  static constexpr Workload::Request kPush[] = {Workload::Request::kPush};
  std::future<Measurement> training;
  if (trainer != nullptr) {
    training = std::async(std::launch::async, [&] {
      return trainer->Time(length, {kPushesPerSecond, kPush});
    });
  }
  Served served{reader.Time(length, {reads_per_second})};
  if (training.valid()) served.training = training.get();
  return served;
}

}  // namespace cr::bench
