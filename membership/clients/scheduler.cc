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
constexpr std::size_t kSmallInputBytes = 19;  // Its numbers and lengths take one byte each.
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
  const std::size_t varying =
      input.group.size() + input.name.size() + input.open.size() * kLeaseBytes;
  const bool small = varying < 100 && input.chunks < 128 && Raw(input.table) < 128;
  return varying + (small ? kSmallInputBytes : kInputBytes);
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

void Scheduler::IndexNewInputs() {
  if (by_name_.size() > 2 * map().inputs.size() || indexed_bytes_ > kAllInputsBytesMax) {
    by_name_.clear();
    indexed_bytes_ = 0;
    indexed_through_ = {};
  }
  for (auto at = map().inputs.upper_bound(indexed_through_); at != map().inputs.end(); ++at) {
    const auto& [id, input] = *at;
    by_name_[{input.table, input.group, input.name}] = indexed_through_ = id;
    indexed_bytes_ += EncodedBytes(input);
  }
}

const InputInfo* Scheduler::Find(const Job& job, const std::string& name) const {
  const auto indexed = by_name_.find({job.table, std::string(job.group), name});
  if (indexed == by_name_.end()) return nullptr;
  const auto found = map().inputs.find(indexed->second);
  return found == map().inputs.end() ? nullptr : &found->second;
}

Status Scheduler::Offer(std::uint64_t request, const pb::Request::OfferInputs& offer) {
  const Result<Job> job = JobOf(offer.session(), offer.table());
  if (!job.ok()) return job.status();
  // A repeated offer is ignored: its inputs may since have been finished and forgotten, and would
  // be learned twice.
  std::uint64_t& latest = watch_.Latest(job->worker, RequestKind::kOffer, job->table);
  if (request <= latest) return request == latest ? Ok() : Superseded();

  IndexNewInputs();
  absl::flat_hash_map<std::string_view, std::uint64_t> known;
  std::vector<InputInfo> added;
  std::size_t bytes = 0;
  for (const pb::Request::OfferInputs::Input& input : offer.inputs()) {
    if (const InputInfo* old = Find(*job, input.name())) known.emplace(old->name, old->chunks);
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
  if (!added.empty()) {
    const bool fits = indexed_bytes_ + bytes <= kAllInputsBytesMax;
    CR_RETURN_IF_ERROR(fits ? map_store_.Admit(bytes) : AdmitInputs(map_store_, bytes));
  }
  for (InputInfo& input : added) {
    InputId& last = map_store_.EditAllButInputs().root.last_input;
    last = Next(last);
    map_store_.EditInput(last) = std::move(input);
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

Scheduler::Choice Scheduler::Choose(const Job& job, const pb::Request::TakeChunk& take) const {
  Choice choice;
  const auto note = [](Chunk& first, InputId input, std::uint64_t index) {
    if (first.input == InputId{}) first = {input, index};
  };
  const auto consider = [&](InputId id, const InputInfo& input) {
    if (input.done() == input.chunks || !job.Has(input)) return;
    for (const InputInfo::Lease& lease : input.open) {
      if (lease.worker == job.worker) note(choice.held, id, lease.chunk);
      if (map().Find(lease.worker) == nullptr) note(choice.abandoned, id, lease.chunk);
    }
    if (input.next < input.chunks) note(choice.fresh, id, input.next);
  };
  if (take.among().empty()) {
    for (const auto& [id, input] : map().inputs) consider(id, input);
  }
  for (const std::uint64_t id : take.among()) {
    const auto found = map().inputs.find(InputId{id});
    if (found != map().inputs.end()) consider(found->first, found->second);
  }
  return choice;
}

Status Scheduler::Reassign(const Job& job, Chunk chunk) {
  CR_RETURN_IF_ERROR(map_store_.Admit(kLeaseBytes));
  InputInfo& input = map_store_.EditInput(chunk.input);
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
  InputInfo& input = map_store_.EditInput(chunk.input);
  input.open.push_back({input.next++, job.worker});
  return Ok();
}

Status Scheduler::Take(std::uint64_t request, const pb::Request::TakeChunk& take,
                       pb::Response& response) {
  const Result<Job> job = JobOf(take.session(), take.table());
  if (!job.ok()) return job.status();
  std::uint64_t& latest = watch_.Latest(job->worker, RequestKind::kTake, job->table);
  if (request < latest) return Superseded();

  const Choice choice = Choose(*job, take);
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
      response.mutable_chunk()->set_fresh(true);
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
  std::vector<InputInfo::Lease>& leases = map_store_.EditInput(found->first).open;
  if (finish.give_back()) {
    std::replace(leases.begin(), leases.end(), lease, InputInfo::Lease{lease.chunk});
  } else {
    std::erase(leases, lease);
  }
  return Ok();
}

}  // namespace cr::membership
