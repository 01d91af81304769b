#pragma once

#include "core/base/checksum.h"
#include "core/base/network.h"
#include "core/proto/chain.pb.h"

namespace cr::sim {

// Gives the bodies in a changed chain frame good checksums, as a faulty sender would, so that the
// change gets past the receiver's check. Other frames, and bodies in fragments, stay as they are.
inline void RenewChecksums(Frame& frame) {
  pb::ChainBatch batch;
  if (frame.type != FrameType::kChain || !ParseHeader(frame, batch)) return;
  std::span<const std::byte> rest = frame.payload.span();
  for (pb::ChainMessage& message : *batch.mutable_messages()) {
    if (message.payload_bytes() > rest.size() || message.more()) break;
    message.set_checksum(Checksum(rest.first(message.payload_bytes())));
    rest = rest.subspan(message.payload_bytes());
  }
  frame.header = Bytes::Copy(batch.SerializeAsString());
}

}  // namespace cr::sim
