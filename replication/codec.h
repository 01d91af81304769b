#pragma once

#include "core/base/status.h"
#include "replication/message.h"

namespace cr::pb {
class ChainMessage;
}

// On the wire, a Message is a pb::ChainMessage and a body. The header's arc, and the cutting of a
// body into fragments, are the caller's business.
namespace cr::replication {

// Overwrites `header`, and returns the body.
Bytes Encode(const Message& message, pb::ChainMessage& header);

// Trusts nothing in its arguments, and checks the body's checksum, as no transport has. Whether the
// message makes sense now is for the Replica to judge.
Result<Message> Decode(const pb::ChainMessage& header, Bytes body);

}  // namespace cr::replication
