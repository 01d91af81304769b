#include "membership/clients/scheduler.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "core/base/limits.h"
#include "core/base/log.h"
#include "core/base/probe.h"

namespace cr::membership {
namespace {

using RequestKind = SessionWatch::RequestKind;

constexpr std::size_t kInputNameBytesMax = 4096;  // Any path fits in this.
constexpr std::uint64_t kChunksMax = std::uint64_t{1} << 40;
constexpr std::size_t kAllInputsBytesMax = 12 * kMiB;
// These are upper bounds on the sizes in an encoded map, not counting names.
constexpr std::size_t kInputBytes = 40;
constexpr std::size_t kLeaseBytes = 18;

}  // namespace

Status CheckInput(const InputInfo& input) {
  CR_RETURN_IF_ERROR(CheckName("group", input.group));
  if (input.name.empty() || input.name.size() > kInputNameBytesMax) {
    return Fail(Code::kInvalidArgument, "an input's name must be 1 to {} bytes long, not {}",
                kInputNameBytesMax, input.name.size());
  }
  if (input.chunks <= kChunksMax) return Ok();
  return Fail(Code::kInvalidArgument, "an input has at most {} chunks, but '{}' has {}", kChunksMax,
              input.name, input.chunks);
}

std::size_t EncodedBytes(const InputInfo& input) {
  return kInputBytes + input.group.size() + input.name.size() + input.open.size() * kLeaseBytes;
}

Status AdmitInputs(MapStore& map_store, std::size_t growth_bytes) {
  std::size_t bytes = growth_bytes;
  for (const auto& [id, input] : map_store.draft().inputs) bytes += EncodedBytes(input);
  if (growth_bytes == 0 || bytes <= kAllInputsBytesMax) return map_store.Admit(growth_bytes);
  return Fail(Code::kResourceExhausted,
              "the record of all jobs' inputs is full at {} MiB; use fewer and larger inputs, "
              "remove those that are done, or drop the tables of old jobs",
              kAllInputsBytesMax / kMiB);
}

Result<Scheduler::Job> Scheduler::JobOf(std::uint64_t session, std::uint32_t table) const {
  CR_RETURN_IF_ERROR(sessions_.CheckWorker(SessionId{session}));
  const TableSpec* spec = map().Find(TableId{table});
  if (spec == nullptr || spec->staged()) {
    return Fail(Code::kNotFound, "there is no table {}", table);
  }
  if (spec->mode == Mode::kSequential) {
    return Fail(Code::kFailedPrecondition,
                "the table '{}' is sequential, and so needs fixed workers with fixed input; a job "
                "needs a table with a delay",
                spec->name);
  }
  return Job{SessionId{session}, TableId{table}, map().GroupOf(SessionId{session})->name};
}

Status Scheduler::Offer(std::uint64_t request, const pb::Request::OfferInputs& offer) {
  const Result<Job> job = JobOf(offer.session(), offer.table());
  if (!job.ok()) return job.status();
  // A repeated offer is ignored: its inputs may since have been finished and forgotten, and would
  // be learned twice.
  std::uint64_t& latest = watch_.Latest(job->worker, RequestKind::kOffer, job->table);
  if (request <= latest) return request == latest ? Ok() : Superseded();

  absl::flat_hash_map<std::string_view, std::uint64_t> known;
  for (const auto& [id, input] : map().inputs) {
    if (job->Has(input)) known.emplace(input.name, input.chunks);
  }
  std::vector<InputInfo> added;
  std::size_t bytes = 0;
  for (const pb::Request::OfferInputs::Input& input : offer.inputs()) {
    const auto [entry, fresh] = known.emplace(input.name(), input.chunks());
    if (entry->second != input.chunks()) {
      return Fail(Code::kInvalidArgument,
                  "the group '{}' knows the input '{}' with {} chunks, not {}; if it has changed, "
                  "give it or the group another name",
                  job->group, input.name(), entry->second, input.chunks());
    }
    if (!fresh) continue;
    added.push_back({job->table, std::string(job->group), input.name(), input.chunks()});
    CR_RETURN_IF_ERROR(CheckInput(added.back()));
    bytes += EncodedBytes(added.back());
    if (bytes > kAllInputsBytesMax) break;
  }
  if (!added.empty()) CR_RETURN_IF_ERROR(AdmitInputs(map_store_, bytes));
  for (InputInfo& input : added) {
    ClusterMap& draft = map_store_.Edit();
    draft.root.last_input = Next(draft.root.last_input);
    draft.inputs.emplace_hint(draft.inputs.end(), draft.root.last_input, std::move(input));
  }
  latest = request;
  return Ok();
}

Status Scheduler::Forget(const pb::Request::ForgetInputs& forget) {
  const Result<Job> job = JobOf(forget.session(), forget.table());
  if (!job.ok()) return job.status();
  CR_RETURN_IF_ERROR(map_store_.Admit());
  for (const std::uint64_t id : forget.inputs()) {
    const auto found = map().inputs.find(InputId{id});
    if (found == map().inputs.end() || !job->Has(found->second)) continue;
    if (found->second.done() == found->second.chunks) map_store_.Edit().inputs.erase(found);
  }
  return Ok();
}

Scheduler::Choice Scheduler::Choose(const Job& job) const {
  Choice choice;
  const auto note = [](Chunk& first, InputId input, std::uint64_t index) {
    if (first.input == InputId{}) first = {input, index};
  };
  for (const auto& [id, input] : map().inputs) {
    if (input.done() == input.chunks || !job.Has(input)) continue;
    for (const InputInfo::Lease& lease : input.open) {
      if (lease.worker == job.worker) note(choice.held, id, lease.chunk);
      if (map().Find(lease.worker) == nullptr) note(choice.abandoned, id, lease.chunk);
    }
    if (input.next < input.chunks) note(choice.fresh, id, input.next);
  }
  return choice;
}

Status Scheduler::Reassign(const Job& job, Chunk chunk) {
  CR_RETURN_IF_ERROR(map_store_.Admit(kLeaseBytes));
  InputInfo& input = map_store_.Edit().inputs.at(chunk.input);
  for (InputInfo::Lease& lease : input.open) {
    if (lease.chunk == chunk.index) lease.worker = job.worker;
  }
  Reached(Probe::kChunkHandedOn);
  Log(LogLevel::kInfo, "chunk {} of '{}' goes to {} of the group '{}': its worker is gone",
      chunk.index, input.name, map().Find(job.worker)->label, job.group);
  return Ok();
}

Status Scheduler::AssignFresh(const Job& job, Chunk chunk) {
  CR_RETURN_IF_ERROR(map_store_.Admit(kLeaseBytes));
  InputInfo& input = map_store_.Edit().inputs.at(chunk.input);
  input.open.push_back({input.next++, job.worker});
  return Ok();
}

Status Scheduler::Take(std::uint64_t request, const pb::Request::TakeChunk& take,
                       pb::Response& response) {
  const Result<Job> job = JobOf(take.session(), take.table());
  if (!job.ok()) return job.status();
  std::uint64_t& latest = watch_.Latest(job->worker, RequestKind::kTake, job->table);
  if (request < latest) return Superseded();

  const Choice choice = Choose(*job);
  Chunk chunk = choice.held;
  // A repeated request takes no new chunk. The original may have been answered already, and then
  // nobody would work on that chunk.
  if (chunk.input == InputId{} && request != latest) {
    if (choice.abandoned.input != InputId{}) {
      chunk = choice.abandoned;
      CR_RETURN_IF_ERROR(Reassign(*job, chunk));
    } else if (choice.fresh.input != InputId{}) {
      chunk = choice.fresh;
      CR_RETURN_IF_ERROR(AssignFresh(*job, chunk));
    }
  }
  latest = request;
  if (chunk.input == InputId{}) return Ok();
  pb::Response::Chunk& given = *response.mutable_chunk();
  given.set_input(Raw(chunk.input));
  given.set_name(map().inputs.at(chunk.input).name);
  given.set_index(chunk.index);
  return Ok();
}

Status Scheduler::Finish(const pb::Request::FinishChunk& finish) {
  const Result<Job> job = JobOf(finish.session(), finish.table());
  if (!job.ok()) return job.status();
  const auto found = map().inputs.find(InputId{finish.input()});
  if (found == map().inputs.end() || !job->Has(found->second)) return Ok();
  const InputInfo::Lease lease{finish.index(), job->worker};
  const std::vector<InputInfo::Lease>& open = found->second.open;
  if (std::find(open.begin(), open.end(), lease) == open.end()) return Ok();
  CR_RETURN_IF_ERROR(map_store_.Admit());
  std::erase(map_store_.Edit().inputs.at(found->first).open, lease);
  return Ok();
}

}  // namespace cr::membership
