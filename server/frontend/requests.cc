#include "server/frontend/requests.h"

#include <algorithm>
#include <utility>

#include "core/base/floats.h"
#include "core/base/limits.h"
#include "core/base/probe.h"
#include "core/proto/data.pb.h"
#include "server/frontend/payload_decoder.h"

namespace cr::server {
namespace {

// An unanswered slice is charged this much beyond its keys and values.
constexpr std::size_t kSliceOverheadBytes = 256;
// Each ticket that a push follows costs a search of the parked pulls.
constexpr std::size_t kFollowsMax = 64;
constexpr std::size_t kAnswerBytesMax = kPayloadBytesMax / 2;
constexpr std::size_t kCapturePageBytes = 512 * kKiB;  // This is an estimate.

Status Malformed(std::string_view what) {
  return Fail(Code::kInvalidArgument, "a malformed {} was sent to the server", what);
}

std::optional<RangeIteration> Decode(const pb::RangeIteration& in) {
  if (in.first() > in.last()) return std::nullopt;
  return RangeIteration{{in.first(), in.last()}, in.iteration()};
}

template <typename Slice>
SentKeys SentKeysOf(const Slice& slice) {
  return {slice.rows(),      slice.run(),       slice.first_key(),
          slice.kept_keys(), slice.keep_keys(), slice.packed_keys()};
}

std::size_t FloatsPerRow(const pb::PushSlice& slice, const TableSpec& spec) {
  if (slice.kind() == pb::PushSlice::ERASE) return 0;
  return slice.kind() == pb::PushSlice::LOAD ? slice.width() : spec.dim;
}

// A huge count is capped, so that its size cannot overflow. It still fits no frame.
SentValues SentValuesOf(const pb::PushSlice& slice, const TableSpec& spec) {
  return {std::min(slice.rows() * FloatsPerRow(slice, spec), kPayloadBytesMax),
          slice.packed_values()};
}

template <typename Numbers>
bool DecodeAfter(const Numbers& pairs, Read& read) {
  for (int i = 0; i + 1 < pairs.size(); i += 2) {
    read.after.push_back({SessionId{pairs[i]}, Sequence{pairs[i + 1]}});
  }
  return pairs.size() % 2 == 0;
}

// A read-only client has no pushes and no clock to wait for. Its reads are never parked, since each
// parked read slows every push to its arc.
void NeverPark(Read& read) {
  read.after.clear();
  read.needs.clear();
}

// A scan of a dense table takes its keys from stamps, and a faulty peer or disk may have supplied a
// stamp for any key. Reading a key of another arc would be out of bounds.
void ClampScanToArc(const std::optional<KeyRange>& here, Read& read) {
  KeyRange& scan = *read.scan;
  if (here) scan = {std::max(scan.first, here->first), std::min(scan.last, here->last)};
  if (!here || scan.first > scan.last) read.keys.count = 0;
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

Status CheckValues(const Write& write, const TableSpec& spec) {
  // No payload bounds the length of an erased run, yet the head may have to list all its keys.
  const std::size_t row_bytes = std::max(spec.dim * sizeof(float), sizeof(Key));
  if (write.kind == Write::Kind::kErase && write.keys.list.empty() &&
      write.keys.count * row_bytes > kPayloadBytesMax) {
    return Fail(Code::kInvalidArgument, "a run of {} rows of table '{}' is too long for one slice",
                write.keys.count, spec.name);
  }
  const std::size_t at = FindNotFinite(write.values);
  if (at == write.values.size()) return Ok();
  return Fail(
      Code::kInvalidArgument, "the value for key {} of table '{}' is {}, which is not finite",
      write.keys[at / (write.values.size() / write.keys.count)], spec.name, write.values[at]);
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
      headers_(std::make_unique<Headers>()) {}

Requests::~Requests() = default;

Status Requests::OnFrame(ConnectionId connection, const Frame& frame) {
  if (frame.type == FrameType::kQuery) return OnQuery(connection, frame);
  const bool push = frame.type == FrameType::kPush;
  CR_RETURN_IF_ERROR(push ? OnPush(connection, frame) : OnPull(connection, frame));
  for (const std::uint64_t number : push ? headers_->push.forget() : headers_->pull.forget()) {
    replies_.kept().Erase(connection, number);
  }
  return Ok();
}

Status Requests::OnPush(ConnectionId connection, const Frame& frame) {
  const Duration arrived = counters_.Now();
  if (!ParseHeader(frame, headers_->push)) return Malformed("push");
  const auto& slices = headers_->push.slices();

  // One wrong length puts every slice in doubt, so all are checked before any slice is applied.
  ByteReader payload(frame.payload.span());
  for (const pb::PushSlice& slice : slices) {
    const TableSpec* spec = map_.Find(TableId{slice.table()});
    if (spec == nullptr) return AnswerPushWithDroppedTable(connection);
    PayloadDecoder::Skip(SentKeysOf(slice), SentValuesOf(slice, *spec), payload);
  }
  if (!payload.done()) return Malformed("push, of the wrong length,");

  payload = ByteReader(frame.payload.span());
  PayloadDecoder decoder(replies_.kept(), connection, frame.payload, payload);
  for (const pb::PushSlice& slice : slices) {
    const TableSpec* spec = map_.Find(TableId{slice.table()});
    if (slice.arc() >= map_.settings().arcs || !pb::PushSlice::Kind_IsValid(slice.kind()) ||
        slice.sequence() <= slice.previous()) {
      return Malformed("push");
    }
    Write write{{connection, slice.ticket()}, frame.map_version,
                SessionId{slice.session()},   TableId{slice.table()},
                Sequence{slice.sequence()},   Sequence{slice.previous()},
                Sequence{slice.confirmed()},  static_cast<Write::Kind>(slice.kind())};
    write.origin.kind = Origin::Kind::kPush;
    write.origin.arrived = arrived;
    const PayloadDecoder::Outcome outcome = decoder.Decode(
        SentKeysOf(slice), SentValuesOf(slice, *spec), write.keys, write.values, write.memory);
    if (outcome == PayloadDecoder::Outcome::kMalformed) return Malformed("packed array");
    if (outcome == PayloadDecoder::Outcome::kKeysUnknown) {
      replies_.KeysUnknown(write.origin);
      continue;
    }
    if (std::cmp_greater(slice.follows_size(), kFollowsMax)) return Malformed("push");
    write.follows.assign(slice.follows().begin(), slice.follows().end());
    if (slice.has_ends()) {
      write.ends = Decode(slice.ends());
      if (!write.ends || write.ends->iteration < 0) return Malformed("clock");
    }

    const ArcId arc{slice.arc()};
    write.origin.charge =
        kSliceOverheadBytes + write.keys.list.size_bytes() + write.values.size_bytes();
    if (!ChargeOrResend(write.origin)) continue;
    write.refusal = CheckKeys(write.keys, *spec, map_.ring(), arc);
    if (write.refusal.ok()) write.refusal = CheckValues(write, *spec);
    sink_.OnWrite(arc, std::move(write));
  }
  return Ok();
}

// The payload cannot be split without the dropped table's dim, so the slices of other tables must
// be sent again.
Status Requests::AnswerPushWithDroppedTable(ConnectionId connection) {
  for (const pb::PushSlice& slice : headers_->push.slices()) {
    if (map_.Find(TableId{slice.table()}) == nullptr) {
      replies_.Refuse(
          {.connection = connection, .ticket = slice.ticket(), .kind = Origin::Kind::kPush},
          TableDropped());
    } else {
      replies_.Resend({connection, slice.ticket()});
    }
  }
  return Ok();
}

Status Requests::OnPull(ConnectionId connection, const Frame& frame) {
  const Duration arrived = counters_.Now();
  if (!ParseHeader(frame, headers_->pull)) return Malformed("pull");
  ByteReader payload(frame.payload.span());
  PayloadDecoder decoder(replies_.kept(), connection, frame.payload, payload);
  std::size_t asked_bytes = 0;
  for (const pb::PullSlice& slice : headers_->pull.slices()) {
    Read read{{connection, slice.ticket()}, TableId{slice.table()}};
    read.origin.kind = Origin::Kind::kPull;
    read.origin.arrived = arrived;
    std::span<const float> none;
    const PayloadDecoder::Outcome outcome =
        decoder.Decode(SentKeysOf(slice), {}, read.keys, none, read.memory);
    if (outcome == PayloadDecoder::Outcome::kMalformed) return Malformed("pull");
    if (outcome == PayloadDecoder::Outcome::kKeysUnknown) {
      replies_.KeysUnknown(read.origin);
      continue;
    }
    if (!payload.ok() || slice.arc() >= map_.settings().arcs || !DecodeAfter(slice.after(), read)) {
      return Malformed("pull");
    }
    read.worker = SessionId{slice.worker()};
    for (const pb::RangeIteration& encoded : slice.needs()) {
      const std::optional<RangeIteration> need = Decode(encoded);
      if (!need) return Malformed("clock");
      read.needs.push_back(*need);
    }
    if (frame.read_only) NeverPark(read);
    read.filter = {{}, slice.exact(), slice.kept_rows(), slice.keep_rows()};
    // One frame may ask for only so much. Answers that compress well take almost none of the reply
    // budget, but take as long to make, so that budget alone would not bound the work.
    if (asked_bytes >= kPayloadBytesMax) {
      replies_.Resend(read.origin);
      continue;
    }
    asked_bytes += SubmitRead(ArcId{slice.arc()}, std::move(read));
  }
  return payload.done() ? Ok() : Malformed("pull");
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
    Read read{{connection, query.ticket(), kCapturePageBytes}};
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
  Read read{{connection, query.ticket()},
            TableId{scan.table()},
            Keys::Consecutive(0, scan.rows_max()),
            KeyRange{scan.first(), scan.last()}};
  if (scan.first() > scan.last() || !DecodeAfter(scan.after(), read)) return Malformed("scan");
  read.since = scan.since();
  if (frame.read_only) NeverPark(read);
  SubmitRead(arc, std::move(read));
  return Ok();
}

std::size_t Requests::SubmitRead(ArcId arc, Read read) {
  const TableSpec* spec = map_.Find(read.table);
  if (spec == nullptr) {
    replies_.Refuse(read.origin, TableDropped());
    return 0;
  }
  const std::size_t answer_bytes =
      read.keys.count * (spec->dim * sizeof(float) + (read.scan ? sizeof(Key) : 0));
  Status fault;
  if (answer_bytes > kAnswerBytesMax) {
    fault = Fail(Code::kInvalidArgument, "one slice may ask for {} bytes, not {}", kAnswerBytesMax,
                 answer_bytes);
  } else if (!read.scan) {
    fault = CheckKeys(read.keys, *spec, map_.ring(), arc);
  } else if (spec->dense() && read.since == 0) {
    fault =
        Fail(Code::kInvalidArgument, "table '{}' is dense, so it is scanned by pulls", spec->name);
  }
  if (!fault.ok()) {
    replies_.Refuse(read.origin, fault);
    return 0;
  }
  read.answer_bytes = answer_bytes;
  if (read.scan && spec->dense())
    ClampScanToArc(map_.ring().DenseKeys(arc, spec->dense_size), read);
  if (spec->filters.any()) read.filter.table = read.table;
  read.origin.charge = kSliceOverheadBytes + read.keys.list.size_bytes() + answer_bytes +
                       read.after.size() * sizeof(Read::After) +
                       read.needs.size() * sizeof(RangeIteration);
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
