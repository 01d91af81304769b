#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "core/base/bytes.h"
#include "core/base/status.h"

namespace cr::transport {

// A frame holds this in place of a payload that lies in shared memory.
struct PayloadReference {
  std::uint32_t offset;  // Within the sender's heap.
  std::uint32_t number;  // The receiver returns the payload by this number.
};

// Passes the payloads of one stream through memory that both ends have mapped.
class SharedPayloads {
 public:
  struct Borrowed {
    Bytes bytes;
    bool in_place = false;  // The peer can still write to the bytes.
  };

  virtual ~SharedPayloads() = default;

  // Returns memory that Lend passes on with no copy or, if there is none, a plain Buffer.
  virtual Buffer Allocate(std::size_t size) = 0;
  // Whether the peer has read enough of what was lent for more to follow. If not, the stream's
  // `on_ready` is called once it has read more.
  virtual bool HasRoom() = 0;
  // Returns nothing if the payload, of `size` bytes in all, must travel within its frame.
  virtual std::optional<PayloadReference> Lend(std::span<const Bytes> pieces, std::size_t size) = 0;
  // Checks a reference from the peer. The payload is copied unless `in_place` is allowed and
  // little is borrowed already.
  virtual Result<Borrowed> Borrow(PayloadReference reference, std::size_t size, bool in_place) = 0;
  // Gives the system the pages that were not needed since the last call.
  virtual void Trim() = 0;
};

}  // namespace cr::transport
