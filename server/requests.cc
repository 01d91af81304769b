#include "server/requests.h"

#include <algorithm>

#include "core/floats.h"
#include "core/limits.h"
#include "core/probe.h"
#include "core/proto/data.pb.h"
#include "server/unfilter.h"

namespace cr::server {
namespace {

// What a held slice costs beyond its keys and values.
constexpr std::size_t kSliceOverheadBytes = 256;
constexpr std::size_t kAnswerBytesMax = kPayloadBytesMax / 2;

Status Malformed(std::string_view what) {
  return Fail(Code::kInvalidArgument, "a malformed {} was sent to the server", what);
}

std::optional<RangeIteration> Decode(const pb::RangeIteration& in) {
  if (in.first() > in.last()) return std::nullopt;
  return RangeIteration{{in.first(), in.last()}, in.iteration()};
}

template <typename Slice>
Keys ReadKeys(const Slice& slice, ByteReader& payload) {
  if (slice.run()) return Keys::Run(slice.first_key(), slice.rows());
  return Keys::List(payload.GetArray<Key>(slice.rows()));
}

template <typename Slice>
SentKeys SentKeysOf(const Slice& slice) {
  return {slice.rows(),      slice.run(),       slice.first_key(),
          slice.kept_keys(), slice.keep_keys(), slice.packed_keys()};
}

template <typename Slice>
bool KeysFiltered(const Slice& slice) {
  return (slice.kept_keys() | slice.keep_keys() | slice.packed_keys()) != 0;
}

bool Filtered(const pb::PushSlice& slice) {
  return KeysFiltered(slice) || slice.packed_values() != 0;
}

SentValues SentValuesOf(const pb::PushSlice& slice, const TableSpec& spec) {
  const std::size_t rows = slice.kind() == pb::PushSlice::ERASE ? 0 : slice.rows();
  return {rows * spec.dim, slice.packed_values()};
}

std::span<const float> ReadValues(const pb::PushSlice& slice, const TableSpec& spec,
                                  ByteReader& payload) {
  return payload.GetArray<float>(slice.kind() == pb::PushSlice::ERASE ? 0 : slice.rows(), spec.dim);
}

template <typename Numbers>
bool DecodeAfter(const Numbers& pairs, Read& read) {
  for (int i = 0; i + 1 < pairs.size(); i += 2) {
    read.after.push_back({SessionId{pairs[i]}, Sequence{pairs[i + 1]}});
  }
  return pairs.size() % 2 == 0;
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
  const std::size_t at = FindNotFinite(write.values);
  if (at == write.values.size()) return Ok();
  return Fail(Code::kInvalidArgument,
              "the value for key {} of table '{}' is {}, which is not finite",
              write.keys[at / spec.dim], spec.name, write.values[at]);
}

}  // namespace

// Parsed into again and again, which keeps their slices allocated.
struct Requests::Headers {
  pb::Push push;
  pb::Pull pull;
};

Requests::Requests(const ClusterMap& map, Replies& replies, Sink& sink)
    : map_(map), replies_(replies), sink_(sink), headers_(std::make_unique<Headers>()) {}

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
  if (!ParseHeader(frame, headers_->push)) return Malformed("push");
  const auto& slices = headers_->push.slices();

  // A wrong length anywhere puts every slice in doubt, so it is looked for before any is applied.
  ByteReader payload(frame.payload.span());
  for (const pb::PushSlice& slice : slices) {
    const TableSpec* spec = map_.Find(TableId{slice.table()});
    if (spec == nullptr) return SendBack(connection);
    if (Filtered(slice)) {
      Unfilter::Skip(SentKeysOf(slice), SentValuesOf(slice, *spec), payload);
    } else {
      ReadKeys(slice, payload);
      ReadValues(slice, *spec, payload);
    }
  }
  if (!payload.done()) return Malformed("push, of the wrong length,");

  payload = ByteReader(frame.payload.span());
  Unfilter unfilter(replies_.kept(), connection, frame.payload, payload);
  for (const pb::PushSlice& slice : slices) {
    const TableSpec* spec = map_.Find(TableId{slice.table()});
    if (slice.arc() >= map_.settings().arcs || slice.kind() < 0 || slice.kind() > 2 ||
        slice.sequence() <= slice.previous()) {
      return Malformed("push");
    }
    Write write{{connection, slice.ticket()}, frame.map_version,
                SessionId{slice.session()},   TableId{slice.table()},
                Sequence{slice.sequence()},   Sequence{slice.previous()},
                Sequence{slice.confirmed()},  static_cast<Write::Kind>(slice.kind())};
    if (Filtered(slice)) {
      const Unfilter::Outcome outcome = unfilter.Take(SentKeysOf(slice), SentValuesOf(slice, *spec),
                                                      write.keys, write.values, write.memory);
      if (outcome == Unfilter::Outcome::kMalformed) return Malformed("packed array");
      if (outcome == Unfilter::Outcome::kKeysUnknown) {
        replies_.KeysUnknown(write.origin);
        continue;
      }
    } else {
      write.keys = ReadKeys(slice, payload);
      write.values = ReadValues(slice, *spec, payload);
      write.memory = frame.payload;
    }
    if (slice.has_ends()) {
      write.ends = Decode(slice.ends());
      if (!write.ends || write.ends->iteration < 0) return Malformed("clock");
    }

    const ArcId arc{slice.arc()};
    write.origin.charge =
        kSliceOverheadBytes + write.keys.list.size_bytes() + write.values.size_bytes();
    if (!Admit(write.origin)) continue;
    write.refusal = CheckKeys(write.keys, *spec, map_.ring(), arc);
    if (write.refusal.ok()) write.refusal = CheckValues(write, *spec);
    sink_.OnWrite(arc, std::move(write));
  }
  return Ok();
}

// Without a dropped table's dim there is no telling where the slices after it begin.
Status Requests::SendBack(ConnectionId connection) {
  for (const pb::PushSlice& slice : headers_->push.slices()) {
    if (map_.Find(TableId{slice.table()}) == nullptr) {
      replies_.Refuse({connection, slice.ticket()}, TableDropped());
    } else {
      replies_.Resend({connection, slice.ticket()});
    }
  }
  return Ok();
}

Status Requests::OnPull(ConnectionId connection, const Frame& frame) {
  if (!ParseHeader(frame, headers_->pull)) return Malformed("pull");
  ByteReader payload(frame.payload.span());
  Unfilter unfilter(replies_.kept(), connection, frame.payload, payload);
  std::size_t asked_bytes = 0;
  for (const pb::PullSlice& slice : headers_->pull.slices()) {
    Read read{{connection, slice.ticket()}, TableId{slice.table()}};
    if (KeysFiltered(slice)) {
      std::span<const float> none;
      const Unfilter::Outcome outcome =
          unfilter.Take(SentKeysOf(slice), {}, read.keys, none, read.memory);
      if (outcome == Unfilter::Outcome::kMalformed) return Malformed("packed array");
      if (outcome == Unfilter::Outcome::kKeysUnknown) {
        replies_.KeysUnknown(read.origin);
        continue;
      }
    } else {
      read.keys = ReadKeys(slice, payload);
      read.memory = frame.payload;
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
    read.filter = {{}, slice.exact(), slice.kept_rows(), slice.keep_rows()};
    // Answers that pack well count for nothing against the connection, but take as long to make.
    if (asked_bytes >= kPayloadBytesMax) {
      replies_.Resend(read.origin);
      continue;
    }
    if (const TableSpec* spec = map_.Find(read.table)) {
      asked_bytes += read.keys.count * spec->dim * sizeof(float);
    }
    Submit(ArcId{slice.arc()}, std::move(read));
  }
  return payload.done() ? Ok() : Malformed("pull");
}

Status Requests::OnQuery(ConnectionId connection, const Frame& frame) {
  pb::Query query;
  if (!ParseHeader(frame, query) || query.arc() >= map_.settings().arcs) return Malformed("query");
  const ArcId arc{query.arc()};
  if (query.has_verify()) {
    const Origin origin{connection, query.ticket(), kSliceOverheadBytes};
    if (Admit(origin)) sink_.OnVerify(arc, origin);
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
            Keys::Run(0, scan.rows_max()),
            KeyRange{scan.first(), scan.last()}};
  if (scan.first() > scan.last() || !DecodeAfter(scan.after(), read)) return Malformed("scan");
  Submit(arc, std::move(read));
  return Ok();
}

void Requests::Submit(ArcId arc, Read read) {
  const TableSpec* spec = map_.Find(read.table);
  if (spec == nullptr) {
    replies_.Refuse(read.origin, TableDropped());
    return;
  }
  const std::size_t answer_bytes =
      read.keys.count * (spec->dim * sizeof(float) + (read.scan ? sizeof(Key) : 0));
  Status fault;
  if (answer_bytes > kAnswerBytesMax) {
    fault = Fail(Code::kInvalidArgument, "one slice may ask for {} bytes, not {}", kAnswerBytesMax,
                 answer_bytes);
  } else if (!read.scan) {
    fault = CheckKeys(read.keys, *spec, map_.ring(), arc);
  } else if (spec->dense()) {
    fault =
        Fail(Code::kInvalidArgument, "table '{}' is dense, so it is scanned by pulls", spec->name);
  }
  if (!fault.ok()) {
    replies_.Refuse(read.origin, fault);
    return;
  }
  if (spec->filters.any()) read.filter.table = read.table;
  read.origin.charge = kSliceOverheadBytes + read.keys.list.size_bytes() + answer_bytes +
                       read.after.size() * sizeof(Read::After) +
                       read.needs.size() * sizeof(RangeIteration);
  if (Admit(read.origin)) sink_.OnRead(arc, std::move(read));
}

bool Requests::Admit(const Origin& origin) {
  if (replies_.Admit(origin)) return true;
  Reached(Probe::kClientOverItsLimit);
  replies_.Resend(origin);
  return false;
}

Status TableDropped() { return Fail(Code::kNotFound, "the table has been dropped"); }

}  // namespace cr::server
