#pragma once

#include <span>

#include "core/base/types.h"
#include "server/rows/slots.h"

// A push mostly has the keys of a recent pull. Each thread keeps the slots that its last pulls
// found, in fixed memory, so that the push need not search for them again.
namespace cr::server {

// For a batch of keys that is not empty.
void NoteSlots(const void* owner, std::span<const Key> keys, const Slot* slots);
// Null, or a guess for each key. A guess may be any number at all, and so must be checked.
const Slot* GuessSlots(const void* owner, std::span<const Key> keys);

}  // namespace cr::server
