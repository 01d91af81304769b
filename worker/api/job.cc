#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <string_view>
#include <vector>

#include <chainring/job.h>

#include "core/proto/manager.pb.h"
#include "worker/api/sdk_state.h"

namespace chainring {
namespace {

using cr::InputId;
using cr::InputInfo;
using internal::Access;
using internal::Driver;
using internal::ThrowIfError;

// Keeps a request far below the largest frame, and the manager's turn short.
constexpr std::size_t kOfferBytesMax = cr::kMiB;
// A take names this many inputs, so that workers who ask at the same time all get a chunk.
constexpr std::size_t kCandidatesMax = 32;

// One call of a Job, under the driver's lock and one deadline.
class Call {
 public:
  Call(const Worker& worker, const Table& table, const std::string& group, OptionalTimeout timeout)
      : state_(Access::Of(worker)),
        table_(Access::Of(table)),
        group_(group),
        deadline_(state_.client->After(timeout)),
        lock_(state_.client->driver.lock()) {}

  const cr::ClusterMap& map() const { return state_.client->node().map(); }
  cr::SessionId session() const { return state_.worker->id(); }

  // Calls visit(id, input) for each of the job's inputs.
  template <typename Visit>
  void ForEachInput(Visit visit) const {
    for (const auto& [id, input] : map().inputs) {
      if (Has(input)) visit(id, input);
    }
  }

  bool Has(const InputInfo& input) const {
    return input.table == table_.id && input.group == group_;
  }

  // Whether Take could give this worker a chunk of the input.
  bool HasChunkToTake(const InputInfo& input) const {
    const auto free = [&](const InputInfo::Lease& lease) {
      return lease.worker == session() || map().Find(lease.worker) == nullptr;
    };
    return input.next < input.chunks || std::ranges::any_of(input.open, free);
  }

  void Flush() { Wait(*state_.worker->Flush()); }

  // Brings the map up to date.
  void Sync() {
    Check();
    Wait(*state_.client->node().manager().Sync());
    Check();
  }

  // `kind` is the part of `request` that names the job.
  template <typename Kind>
  cr::pb::Response Ask(cr::pb::Request& request, Kind& kind) {
    Check();
    kind.set_session(Raw(session()));
    kind.set_table(Raw(table_.id));
    const cr::worker::ManagerPtr op = state_.client->node().manager().Ask(request);
    try {
      Wait(*op);
    } catch (const Error&) {
      Check();
      throw;
    }
    cr::pb::Response response;
    CR_CHECK(response.ParseFromArray(op->response.data(), static_cast<int>(op->response.size())));
    return response;
  }

  // Says better than the manager can why the worker or the table is gone.
  void Check() const {
    ThrowIfError(state_.client->Reported(state_.worker->ended()));
    if (map().Find(table_.id) != nullptr) return;
    throw NotFound(fmt::format("table '{}' has been dropped", table_.shape.name));
  }

 private:
  void Wait(cr::worker::Op& op) { state_.client->Call(lock_, op, deadline_); }

  const internal::WorkerState& state_;
  const internal::TableState& table_;
  const std::string& group_;
  const internal::Deadline deadline_;
  Driver::Lock lock_;
};

// Those that the job does not know, each once.
std::vector<const Job::Input*> NewAmong(std::span<const Job::Input> inputs, const Call& call) {
  absl::flat_hash_map<std::string_view, std::uint64_t> known;
  call.ForEachInput([&](InputId, const InputInfo& input) { known[input.name] = input.chunks; });
  std::vector<const Job::Input*> fresh;
  for (const Job::Input& input : inputs) {
    if (input.name.size() > kOfferBytesMax) {
      throw InvalidArgument(
          fmt::format("an input's name of {} bytes is too long", input.name.size()));
    }
    const auto [entry, added] = known.emplace(input.name, input.chunks);
    if (added) fresh.push_back(&input);
    if (entry->second == input.chunks) continue;
    throw InvalidArgument(
        fmt::format("the job knows the input '{}' with {} chunks, not {}; if it has changed, give "
                    "it or the group another name",
                    input.name, entry->second, input.chunks));
  }
  return fresh;
}

// The input of a chunk that is the worker's, or is done.
InputId InputOf(const Job::Chunk& chunk, const Call& call) {
  InputId found{};
  call.ForEachInput([&](InputId id, const InputInfo& input) {
    const auto anothers = [&](const InputInfo::Lease& lease) {
      return lease.chunk == chunk.index && lease.worker != call.session();
    };
    if (input.name == chunk.input && chunk.index < input.next &&
        std::none_of(input.open.begin(), input.open.end(), anothers)) {
      found = id;
    }
  });
  if (found != InputId{}) return found;
  throw InvalidArgument(
      fmt::format("this worker has not taken chunk {} of '{}'", chunk.index, chunk.input));
}

}  // namespace

Job::Job(Worker& worker, const Table& table) : worker_(&worker), table_(internal::Pinned(table)) {
  if (Access::Of(table).client != Access::Of(worker).client) {
    throw InvalidArgument("the table and the worker belong to different clients");
  }
  const Call call(worker, table_, group_, {});
  call.Check();
  if (call.map().Find(Access::Of(table_).id)->mode == cr::Mode::kSequential) {
    throw InvalidArgument(
        fmt::format("the table '{}' is sequential, and so needs fixed workers with fixed input; a "
                    "job needs a table with a delay",
                    table.Name()));
  }
  group_ = call.map().GroupOf(call.session())->name;
}

void Job::Offer(std::span<const Input> inputs, OptionalTimeout timeout) {
  Call call(*worker_, table_, group_, timeout);
  call.Sync();
  const std::vector<const Input*> fresh = NewAmong(inputs, call);
  for (auto next = fresh.begin(); next != fresh.end();) {
    cr::pb::Request request;
    cr::pb::Request::OfferInputs& offer = *request.mutable_offer_inputs();
    for (std::size_t bytes = 0; next != fresh.end() && bytes < kOfferBytesMax; ++next) {
      cr::pb::Request::OfferInputs::Input& input = *offer.add_inputs();
      input.set_name((*next)->name);
      input.set_chunks((*next)->chunks);
      bytes += sizeof(Input) + input.name().size();
    }
    call.Ask(request, offer);
  }
}

void Job::ForgetAllBut(std::span<const std::string> names, OptionalTimeout timeout) {
  const absl::flat_hash_set<std::string_view> kept(names.begin(), names.end());
  Call call(*worker_, table_, group_, timeout);
  call.Sync();
  cr::pb::Request request;
  cr::pb::Request::ForgetInputs& forget = *request.mutable_forget_inputs();
  call.ForEachInput([&](InputId id, const InputInfo& input) {
    if (input.done() == input.chunks && !kept.contains(input.name)) forget.add_inputs(Raw(id));
  });
  if (!forget.inputs().empty()) call.Ask(request, forget);
}

std::optional<Job::Chunk> Job::Take(OptionalTimeout timeout) { return TakeAmong({}, timeout); }

std::optional<Job::Chunk> Job::TakeIf(const std::function<bool(const std::string&)>& wanted,
                                      OptionalTimeout timeout) {
  std::vector<std::uint64_t> among;
  for (std::uint64_t after = 0; among.empty();) {
    // `wanted` is the application's code, which must not run under the driver's lock.
    std::vector<std::pair<std::uint64_t, std::string>> candidates;
    {
      const Call call(*worker_, table_, group_, timeout);
      call.Check();
      const auto& inputs = call.map().inputs;
      for (auto at = inputs.upper_bound(InputId{listed_through_}); at != inputs.end(); ++at) {
        listed_through_ = Raw(at->first);
        if (call.Has(at->second)) unfinished_.insert(unfinished_.end(), listed_through_);
      }
      auto at = unfinished_.upper_bound(after);
      while (at != unfinished_.end() && candidates.size() < kCandidatesMax) {
        const auto found = inputs.find(InputId{*at});
        if (found == inputs.end() || found->second.done() == found->second.chunks) {
          at = unfinished_.erase(at);
          continue;
        }
        after = *at++;
        if (call.HasChunkToTake(found->second)) candidates.emplace_back(after, found->second.name);
      }
    }
    if (candidates.empty()) return std::nullopt;
    for (const auto& [id, name] : candidates) {
      if (wanted(name)) among.push_back(id);
    }
  }
  return TakeAmong(among, timeout);
}

std::optional<Job::Chunk> Job::TakeAmong(std::span<const std::uint64_t> inputs,
                                         OptionalTimeout timeout) {
  Call call(*worker_, table_, group_, timeout);
  cr::pb::Request request;
  request.mutable_take_chunk()->mutable_among()->Add(inputs.begin(), inputs.end());
  const cr::pb::Response response = call.Ask(request, *request.mutable_take_chunk());
  if (!response.has_chunk()) return std::nullopt;
  taken_ = {response.chunk().name(), response.chunk().index()};
  taken_input_ = response.chunk().input();
  taken_fresh_ = response.chunk().fresh();
  position_keys_.clear();
  return taken_;
}

void Job::Done(const Chunk& chunk, OptionalTimeout timeout) { Finish(chunk, false, timeout); }
void Job::GiveBack(const Chunk& chunk, OptionalTimeout timeout) { Finish(chunk, true, timeout); }

void Job::Finish(const Chunk& chunk, bool give_back, OptionalTimeout timeout) {
  const bool taken =
      taken_input_ != 0 && chunk.input == taken_.input && chunk.index == taken_.index;
  {
    Call call(*worker_, table_, group_, timeout);
    call.Check();
    cr::pb::Request request;
    cr::pb::Request::FinishChunk& finish = *request.mutable_finish_chunk();
    finish.set_input(taken ? taken_input_ : Raw(InputOf(chunk, call)));
    finish.set_index(chunk.index);
    finish.set_give_back(give_back);
    call.Flush();
    call.Ask(request, finish);
  }
  if (!taken || give_back || position_keys_.empty()) return;
  // The positions go only once the manager has the chunk as done. Without them, a worker that took
  // it over would start from its first row. A suspended worker cannot write.
  const std::vector<Key> keys = std::exchange(position_keys_, {});
  const internal::WorkerState& worker = Access::Of(*worker_);
  if (const Driver::Lock lock = worker.client->driver.lock();
      !worker.worker->CheckPush({Access::Of(*positions_).id}).ok()) {
    return;
  }
  internal::Requests(*positions_, worker).Write(cr::WriteKind::kErase, cr::Keys::List(keys), {});
}

std::vector<Job::InputProgress> Job::Inputs() const {
  std::vector<InputProgress> inputs;
  const Call call(*worker_, table_, group_, {});
  call.ForEachInput([&](InputId, const InputInfo& input) {
    const auto taken = std::ranges::count_if(input.open, [&](const InputInfo::Lease& lease) {
      return call.map().Find(lease.worker) != nullptr;
    });
    inputs.push_back({input.name, {input.chunks, input.done()}, static_cast<std::uint64_t>(taken)});
  });
  return inputs;
}

Job::Progress Job::GetProgress() const {
  Progress progress;
  Call(*worker_, table_, group_, {}).ForEachInput([&](InputId, const InputInfo& input) {
    progress.total += input.chunks;
    progress.done += input.done();
  });
  return progress;
}

}  // namespace chainring
