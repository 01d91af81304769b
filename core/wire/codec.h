#pragma once

#include "core/proto/data.pb.h"
#include "core/wire/slices.h"

// The one codec of slices' fields, for clients and servers. Encode takes an empty message. Decode
// takes empty fields, trusts nothing, and returns false if the message is malformed.
namespace cr {

void Encode(const PushFields& fields, const SentKeys& keys, pb::PushSlice& out);
[[nodiscard]] bool Decode(const pb::PushSlice& in, PushFields& fields);
SentKeys SentKeysOf(const pb::PushSlice& in);

void Encode(const PullFields& fields, const SentKeys& keys, pb::PullSlice& out);
[[nodiscard]] bool Decode(const pb::PullSlice& in, PullFields& fields);
SentKeys SentKeysOf(const pb::PullSlice& in);

using WireNumbers = google::protobuf::RepeatedField<std::uint64_t>;
void Encode(const AfterList& after, WireNumbers& out);
[[nodiscard]] bool Decode(const WireNumbers& in, AfterList& after);

}  // namespace cr
