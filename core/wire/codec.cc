#include "core/wire/codec.h"

#include <utility>

namespace cr {
namespace {

void EncodeClock(const RangeIteration& in, pb::RangeIteration& out) {
  out.set_table(Raw(in.table));
  out.set_iteration(in.iteration);
  out.set_first(in.range.first);
  out.set_last(in.range.last);
}

bool DecodeClock(const pb::RangeIteration& in, RangeIteration& out) {
  out = {{in.first(), in.last()}, in.iteration(), TableId{in.table()}};
  return in.first() <= in.last() && in.iteration() >= 0;
}

template <typename Slice>
void EncodeKeys(const SentKeys& keys, Slice& out) {
  out.set_consecutive(keys.consecutive);
  out.set_first_key(keys.first);
  out.set_kept_keys(keys.kept);
  out.set_keep_keys(keys.keep);
  out.set_packed_keys(keys.packed_bytes);
}

template <typename Slice>
SentKeys DecodeKeys(const Slice& in, std::uint64_t of_pull) {
  return {in.consecutive(), in.first_key(), in.kept_keys(),
          in.keep_keys(),   of_pull,        in.packed_keys()};
}

}  // namespace

void Encode(const PushFields& fields, const SentKeys& keys, pb::PushSlice& out) {
  out.set_session(Raw(fields.session));
  out.set_sequential_table(Raw(fields.sequential_table));
  out.set_sequence(Raw(fields.sequence));
  out.set_previous(Raw(fields.previous));
  out.set_confirmed(Raw(fields.confirmed));
  out.set_kind(static_cast<pb::PushSlice::Kind>(fields.kind));
  if (fields.ends) EncodeClock(*fields.ends, *out.mutable_ends());
  for (const std::uint64_t ticket : fields.follows) out.add_follows(ticket);
  EncodeKeys(keys, out);
  out.set_keys_of_pull(keys.of_pull);
}

bool Decode(const pb::PushSlice& in, PushFields& fields) {
  if (!pb::PushSlice::Kind_IsValid(in.kind()) || in.sequence() <= in.previous() ||
      std::cmp_greater(in.follows_size(), kFollowsMax)) {
    return false;
  }
  fields.session = SessionId{in.session()};
  fields.sequential_table = TableId{in.sequential_table()};
  fields.sequence = Sequence{in.sequence()};
  fields.previous = Sequence{in.previous()};
  fields.confirmed = Sequence{in.confirmed()};
  fields.kind = static_cast<WriteKind>(in.kind());
  fields.follows.assign(in.follows().begin(), in.follows().end());
  if (!in.has_ends()) return true;
  RangeIteration& ends = fields.ends.emplace();
  return DecodeClock(in.ends(), ends) && (ends.table != TableId{} || ends.range == kAllKeys);
}

SentKeys SentKeysOf(const pb::PushSlice& in) { return DecodeKeys(in, in.keys_of_pull()); }

void Encode(const PullFields& fields, const SentKeys& keys, pb::PullSlice& out) {
  Encode(fields.after, *out.mutable_after());
  out.set_worker(Raw(fields.worker));
  for (const RangeIteration& part : fields.clock) EncodeClock(part, *out.add_clock());
  out.set_exact(fields.exact);
  out.set_kept_rows(fields.kept_rows);
  out.set_keep_rows(fields.keep_rows);
  EncodeKeys(keys, out);
}

bool Decode(const pb::PullSlice& in, PullFields& fields) {
  fields.worker = SessionId{in.worker()};
  for (const pb::RangeIteration& part : in.clock()) {
    if (!DecodeClock(part, fields.clock.emplace_back())) return false;
  }
  fields.exact = in.exact();
  fields.kept_rows = in.kept_rows();
  fields.keep_rows = in.keep_rows();
  return Decode(in.after(), fields.after);
}

SentKeys SentKeysOf(const pb::PullSlice& in) { return DecodeKeys(in, 0); }

void Encode(const AfterList& after, WireNumbers& out) {
  for (const After& push : after) {
    out.Add(Raw(push.session));
    out.Add(Raw(push.sequence));
  }
}

bool Decode(const WireNumbers& in, AfterList& after) {
  for (int i = 0; i + 1 < in.size(); i += 2) {
    after.push_back({SessionId{in[i]}, Sequence{in[i + 1]}});
  }
  return in.size() % 2 == 0;
}

}  // namespace cr
