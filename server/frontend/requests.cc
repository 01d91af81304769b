#include "server/frontend/requests.h"

#include <algorithm>
#include <utility>

#include "core/base/floats.h"
#include "core/base/limits.h"
#include "core/base/probe.h"
#include "core/map/weights.h"
#include "core/wire/codec.h"

namespace cr::server {
namespace {

constexpr std::size_t kAnswerBytesMax = kPayloadBytesMax / 2;
// Each run of a pull is compared with each part of its clock.
constexpr std::size_t kClockComparisonsMax = std::size_t{1} << 22;
constexpr std::size_t kCapturePageBytes = 512 * kKiB;  // This is an estimate.
// A longer max_age counts as this one, so that no sum can overflow.
constexpr Duration kAgeMax = std::chrono::hours(24 * 365 * 100);

FrameRuns::Values ValuesOf(const pb::PushSlice& slice) {
  if (slice.kind() == pb::PushSlice::ERASE) return FrameRuns::Values::kNone;
  return slice.kind() == pb::PushSlice::LOAD ? FrameRuns::Values::kFullRows
                                             : FrameRuns::Values::kWeights;
}

// Whether the write's rows and clock are all of tables that its sequence is for.
bool InRightSequence(const Write& write, const ClusterMap& map) {
  const TableId own = write.sequential_table;
  const auto fits = [own](TableId table, const TableSpec* spec) {
    if (own != TableId{} && table != own) return false;
    return spec == nullptr || (spec->mode == Mode::kSequential) == (own != TableId{});
  };
  return (own == TableId{} || (write.runs.size() <= 1 && fits(own, map.Find(own)))) &&
         (!write.ends || fits(write.ends->table, map.Find(write.ends->table))) &&
         std::ranges::all_of(write.runs,
                             [&](const TableRun& run) { return fits(run.table, run.spec); });
}

// A read-only client has no pushes and no clock to wait for. Its reads are never parked, since each
// parked read slows every push to its arc.
void NeverPark(Read& read) {
  read.after.clear();
  read.clock.clear();
}

// A scan of a dense table takes its keys from stamps, and a faulty peer or disk may have supplied a
// stamp for any key. Reading a key of another arc would be out of bounds.
void ClampScanToArc(const std::optional<KeyRange>& here, Read& read) {
  KeyRange& scan = *read.scan;
  if (here) scan = {std::max(scan.first, here->first), std::min(scan.last, here->last)};
  if (!here || scan.first > scan.last) read.runs[0].keys.count = 0;
}

Status CheckKeys(const Keys& keys, const TableSpec& spec, Ring ring, ArcId arc) {
  if (keys.count == 0) return Ok();
  if (!spec.dense()) {
    if (!keys.list.empty()) return Ok();
    return Fail(Code::kInvalidArgument, "table '{}' is sparse, so it needs a list of keys",
                spec.name);
  }
  KeyRange used{keys.first, keys.first + (keys.count - 1)};
  if (!keys.list.empty()) {
    const auto [least, greatest] = std::minmax_element(keys.list.begin(), keys.list.end());
    used = {*least, *greatest};
  }
  const std::optional<KeyRange> here = ring.DenseKeys(arc, spec.dense_size);
  if (here && here->first <= used.first && used.first <= used.last && used.last <= here->last) {
    return Ok();
  }
  return Fail(Code::kInvalidArgument,
              "keys {} to {} are not all on arc {} of table '{}', of size {}", used.first,
              used.last, Raw(arc), spec.name, spec.dense_size);
}

Status CheckFinite(const TableRun& run) {
  const std::size_t at = FindNotFinite(run.values);
  if (at == run.values.size()) return Ok();
  return Fail(Code::kInvalidArgument,
              "the value for key {} of table '{}' is {}, which is not finite",
              run.keys[at / (run.values.size() / run.keys.count)], run.spec->name, run.values[at]);
}

// A loaded row has its updater's state after its weights, and state is never narrow.
Status CheckSetWeights(const TableRun& run) {
  const TableSpec& spec = *run.spec;
  if (spec.dtype == Precision::kFp32 || run.keys.count == 0) return Ok();
  const std::size_t width = run.values.size() / run.keys.count;
  for (std::size_t row = 0; row < run.keys.count; ++row) {
    const auto weights = run.values.subspan(row * width, std::min<std::size_t>(spec.dim, width));
    CR_RETURN_IF_ERROR(CheckWeightsFit(spec.name, spec.dtype, run.keys[row], weights));
  }
  return Ok();
}

Status CheckRun(const TableRun& run, WriteKind kind, Ring ring, ArcId arc) {
  if (run.spec == nullptr) return TableDropped();
  const TableSpec& spec = *run.spec;
  CR_RETURN_IF_ERROR(CheckKeys(run.keys, spec, ring, arc));
  // No payload bounds a range of erased keys, yet the head may have to list them all.
  const std::size_t row_bytes = std::max(spec.dim * sizeof(float), sizeof(Key));
  if (kind == WriteKind::kErase && run.keys.consecutive() &&
      run.keys.count * row_bytes > kPayloadBytesMax) {
    return Fail(Code::kInvalidArgument, "a run of {} rows of table '{}' is too long for one slice",
                run.keys.count, spec.name);
  }
  return kind == WriteKind::kSet || kind == WriteKind::kLoad ? CheckSetWeights(run) : Ok();
}

// Passes over the runs of dropped tables. A huge size is capped, so that no sum can overflow.
std::size_t WeightBytes(std::span<const TableRun> runs) {
  std::size_t floats = 0;
  for (const TableRun& run : runs) {
    if (run.spec != nullptr) floats += std::min(run.keys.count * run.spec->dim, kPayloadBytesMax);
  }
  return floats * sizeof(float);
}

// Also sets the size of the read's answer, and charges it for its keys.
Status CheckRead(Read& read, Ring ring, ArcId arc) {
  if (read.runs.size() * read.clock.size() > kClockComparisonsMax) {
    return Fail(Code::kInvalidArgument,
                "a pull from {} tables has {} ranges at different iterations; pull fewer at once",
                read.runs.size(), read.clock.size());
  }
  for (const TableRun& run : read.runs) {
    if (run.spec == nullptr) return TableDropped();
    if (!read.scan) CR_RETURN_IF_ERROR(CheckKeys(run.keys, *run.spec, ring, arc));
    read.origin.charge += run.keys.list.size_bytes();
  }
  const TableRun& first = read.runs[0];
  read.answer_bytes = WeightBytes(read.runs) + (read.scan ? first.keys.count * sizeof(Key) : 0);
  if (read.answer_bytes > kAnswerBytesMax) {
    return Fail(Code::kInvalidArgument, "one slice may ask for {} bytes, not {}", kAnswerBytesMax,
                read.answer_bytes);
  }
  if (!read.scan || !first.spec->dense()) return Ok();
  if (read.since == 0) {
    return Fail(Code::kInvalidArgument, "table '{}' is dense, so it is scanned by pulls",
                first.spec->name);
  }
  ClampScanToArc(ring.DenseKeys(arc, first.spec->dense_size), read);
  return Ok();
}

}  // namespace

// These messages are reused for every frame, so that their slices stay allocated.
struct Requests::Headers {
  pb::Push push;
  pb::Pull pull;
};

Requests::Requests(const ClusterMap& map, Replies& replies, const RequestCounters& counters,
                   Sink& sink)
    : map_(map),
      replies_(replies),
      counters_(counters),
      sink_(sink),
      headers_(std::make_unique<Headers>()),
      runs_(map, replies.kept(), replies.kept_pulls()) {}

Requests::~Requests() = default;

Status Requests::OnFrame(ConnectionId connection, const Frame& frame) {
  if (frame.type == FrameType::kQuery) return OnQuery(connection, frame);
  const bool push = frame.type == FrameType::kPush;
  const Status handled = push ? OnPush(connection, frame) : OnPull(connection, frame);
  runs_.End();
  CR_RETURN_IF_ERROR(handled);
  for (const std::uint64_t number : push ? headers_->push.forget() : headers_->pull.forget()) {
    replies_.kept().Erase(connection, number);
  }
  return Ok();
}

Status Requests::OnPush(ConnectionId connection, const Frame& frame) {
  const Duration arrived = counters_.Now();
  const pb::Push& push = headers_->push;
  if (!ParseHeader(frame, headers_->push) || !runs_.Begin(push.tables())) return Malformed("push");
  for (const pb::PushSlice& slice : push.slices()) {
    if (!runs_.Add(slice.arc(), slice.runs(), SentKeysOf(slice), ValuesOf(slice),
                   slice.packed_values())) {
      return Malformed("push");
    }
  }
  // One wrong length puts every slice in doubt, so all are decoded before any is applied.
  CR_RETURN_IF_ERROR(runs_.Decode(connection, frame, /*will_keep=*/false,
                                  [&](ArcId arc) { return sink_.LedState(arc); }));
  const FrameRuns::Slice* decoded = runs_.slices().data();
  for (const pb::PushSlice& slice : push.slices()) {
    Write write;
    if (!Decode(slice, write)) return Malformed("push");
    write.origin = {connection,         slice.ticket(),      0,
                    Quota::kInProgress, Origin::Kind::kPush, arrived};
    write.made_under = frame.map_version;
    CR_RETURN_IF_ERROR(SubmitWrite(*decoded++, std::move(write)));
  }
  return Ok();
}

Status Requests::SubmitWrite(const FrameRuns::Slice& slice, Write write) {
  if (slice.keys_unknown) {
    replies_.KeysUnknown(write.origin);
    return Ok();
  }
  write.runs = runs_.RunsOf(slice);
  write.memory = runs_.memory();
  if (!InRightSequence(write, map_)) return Malformed("push, in the wrong sequence,");
  const std::span<const float> values = slice.arrays.values;
  write.origin.charge = kSliceOverheadBytes + write.runs.size_bytes() +
                        slice.arrays.keys.size_bytes() + values.size_bytes();
  if (!ChargeOrResend(write.origin)) return Ok();
  const bool all_finite = FindNotFinite(values) == values.size();
  const Ring ring = map_.ring();
  for (TableRun& run : write.runs) {
    Status fault = CheckRun(run, write.kind, ring, slice.arc);
    if (fault.ok() && !all_finite) fault = CheckFinite(run);
    if (!fault.ok()) write.Refuse(run, fault);
  }
  sink_.OnWrite(slice.arc, std::move(write));
  return Ok();
}

Status Requests::OnPull(ConnectionId connection, const Frame& frame) {
  const Duration arrived = counters_.Now();
  const pb::Pull& pull = headers_->pull;
  if (!ParseHeader(frame, headers_->pull) || !runs_.Begin(pull.tables())) return Malformed("pull");
  bool keep = false;
  for (const pb::PullSlice& slice : pull.slices()) {
    if (slice.runs().empty() ||
        !runs_.Add(slice.arc(), slice.runs(), SentKeysOf(slice), FrameRuns::Values::kNone, 0)) {
      return Malformed("pull");
    }
    keep = keep || (slice.keep() && !frame.read_only);
  }
  std::optional<Duration> max_age;
  std::optional<Duration> as_of;
  if (pull.has_max_age_us()) {
    max_age = Duration(std::min<std::uint64_t>(pull.max_age_us(), kAgeMax.count()));
    as_of = sink_.Elapsed() - *max_age;
  }
  CR_RETURN_IF_ERROR(runs_.Decode(connection, frame, keep, [&](ArcId arc) {
    return max_age ? sink_.InSyncState(arc) : sink_.LedState(arc);
  }));
  if (keep) KeepForPushes(connection);

  std::size_t expected_bytes = 0;
  for (const FrameRuns::Slice& slice : runs_.slices()) {
    expected_bytes += Padded(std::min(WeightBytes(runs_.RunsOf(slice)), kAnswerBytesMax));
  }
  const Replies::ExpectedRows expected(replies_, connection, expected_bytes);
  std::size_t asked_bytes = 0;
  const FrameRuns::Slice* next = runs_.slices().data();
  for (const pb::PullSlice& slice : pull.slices()) {
    const FrameRuns::Slice& decoded = *next++;
    Read read;
    if (!Decode(slice, read)) return Malformed("pull");
    read.origin = {connection, slice.ticket(), 0, Quota::kInProgress, Origin::Kind::kPull, arrived};
    read.runs = runs_.RunsOf(decoded);
    read.memory = runs_.memory();
    read.max_age = max_age;
    read.as_of = as_of;
    if (frame.read_only || max_age) NeverPark(read);
    if (decoded.keys_unknown) {
      replies_.KeysUnknown(read.origin);
    } else if (asked_bytes >= kPayloadBytesMax) {
      // One frame may ask for only so much. Answers that compress well take almost none of the
      // reply budget, but take as long to make, so that budget alone would not bound the work.
      replies_.Resend(read.origin);
    } else {
      asked_bytes += SubmitRead(decoded.arc, std::move(read));
    }
  }
  return Ok();
}

void Requests::KeepForPushes(ConnectionId connection) {
  std::vector<KeptPulls::Slice> kept;
  kept.reserve(runs_.slices().size());
  const FrameRuns::Slice* next = runs_.slices().data();
  for (const pb::PullSlice& slice : headers_->pull.slices()) {
    const SliceArrays& arrays = next++->arrays;
    if (slice.keep() && !arrays.keys.empty()) {
      kept.push_back({slice.ticket(), arrays.keys, arrays.numbers});
    }
  }
  if (kept.empty()) return;
  replies_.kept_pulls().Keep(connection, std::move(kept), runs_.arrays(), runs_.array_bytes());
}

Status Requests::OnQuery(ConnectionId connection, const Frame& frame) {
  pb::Query query;
  if (!ParseHeader(frame, query) || query.arc() >= map_.settings().arcs) return Malformed("query");
  const ArcId arc{query.arc()};
  if (frame.read_only && (!query.has_scan() || query.scan().since() != 0)) {
    replies_.Refuse({connection, query.ticket()}, ReadOnly());
    return Ok();
  }
  if (query.has_capture()) {
    Read read;
    read.origin = {connection, query.ticket(), kCapturePageBytes};
    read.capture = {query.capture().id(), query.capture().page()};
    read.answer_bytes = kCapturePageBytes;
    if (ChargeOrResend(read.origin)) sink_.OnRead(arc, std::move(read));
    return Ok();
  }
  if (query.has_verify()) {
    const Origin origin{connection, query.ticket(), kSliceOverheadBytes};
    if (ChargeOrResend(origin)) sink_.OnVerify(arc, origin);
    return Ok();
  }
  if (!query.has_scan()) {
    replies_.Refuse({connection, query.ticket()},
                    Fail(Code::kFailedPrecondition, "the server is too old for this query"));
    return Ok();
  }
  const pb::Query::Scan& scan = query.scan();
  const auto run = std::make_shared<TableRun>(TableRun{TableId{scan.table()}});
  run->spec = map_.Find(run->table);
  run->keys = Keys::Consecutive(0, scan.rows_max());
  Read read;
  read.origin = {connection, query.ticket()};
  read.runs = {run.get(), 1};
  read.memory = run;
  read.scan = KeyRange{scan.first(), scan.last()};
  if (ArcState* state = sink_.LedState(arc)) BindRuns(read.runs, *state, map_);
  if (scan.first() > scan.last() || !Decode(scan.after(), read.after)) return Malformed("scan");
  read.since = scan.since();
  read.scan_id = scan.id();
  if (frame.read_only) NeverPark(read);
  SubmitRead(arc, std::move(read));
  return Ok();
}

std::size_t Requests::SubmitRead(ArcId arc, Read read) {
  if (const Status fault = CheckRead(read, map_.ring(), arc); !fault.ok()) {
    replies_.Refuse(read.origin, fault);
    return 0;
  }
  const std::size_t answer_bytes = read.answer_bytes;
  read.origin.charge += kSliceOverheadBytes + read.runs.size_bytes() + answer_bytes +
                        read.after.size() * sizeof(After) +
                        read.clock.size() * sizeof(RangeIteration);
  if (ChargeOrResend(read.origin)) sink_.OnRead(arc, std::move(read));
  return answer_bytes;
}

bool Requests::ChargeOrResend(const Origin& origin) {
  if (replies_.Charge(origin) == Admission::kAdmitted) return true;
  Reached(Probe::kClientOverItsLimit);
  replies_.Resend(origin);
  return false;
}

}  // namespace cr::server
