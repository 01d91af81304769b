#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string_view>

#include "core/base/types.h"

namespace cr {

// Code paths that only faults lead to. The simulator reports how often it reached each path, since
// a path that it never reaches is untested.
enum class Probe : std::uint8_t {
  kDuplicatePush,
  kDuplicateOfRefusedPush,
  kPushOutOfOrder,
  kPushOfEndedSession,
  kSliceToFormerHead,
  kSliceWhileFetching,
  kClientOverItsLimit,
  kKeyListMissed,
  kSlotGivenUp,
  kCutOnNewEpoch,
  kCutBeforePage,
  kDeltaFetched,
  kDeltaResent,
  kDeltaInFragments,
  kCopyBegun,
  kCopySkipped,
  kCopyToIncomplete,
  kAcknowledgedByTooFew,
  kMapFromPeer,
  kLogDropped,
  kLogRewritten,
  kArcDamaged,
  kNoLongerLossless,
  kRowExpired,
  kRowEvicted,
  kTombstonesShed,
  kNoRoomForRows,
  kCaptureLost,
  kChunkHandedOn,
  kOldCopyKept,
  kCopyOfFolderRefused,
  kUpdatesHeldBack,
  kEarlierRowRead,
  kEarlierRowsDropped,
  kReadAwaitedMark,
  kReadHedged,
  kForeignMapRefused,
  kHeadInDoubt,
  kRowMovedOut,
  kRowMovedIn,
  kRowsFetched,
  kColdRowsCopied,
  kColdRowErased,
  kMissedDeltasReplayed,
  kMissedDeltasRead,
  kCheckpointOfChanges,
  kArcStartedEmpty,
};

inline constexpr std::array<std::string_view, Raw(Probe::kArcStartedEmpty) + 1> kProbeNames{
    "duplicate push",
    "duplicate of a refused push",
    "push out of order",
    "push of an ended session",
    "slice sent to a former head",
    "slice held while a new head fetched",
    "client over its limit",
    "cached key list missed",
    "sequential slot given up",
    "uncut changes at a new epoch",
    "uncut changes before a page",
    "delta fetched by a new head",
    "delta resent",
    "delta sent in fragments",
    "copy begun",
    "copy skipped",
    "copy to an incomplete replica",
    "delta held by too few to commit",
    "map taken from a peer",
    "log dropped after checkpoints",
    "log rewritten at start",
    "arc damaged on disk",
    "replica no longer lossless",
    "row expired",
    "row evicted",
    "tombstones shed",
    "no room for new rows",
    "snapshot of an arc started again",
    "unfinished chunk handed on",
    "old copy kept while a new one arrives",
    "copy of a folder refused",
    "updates held back from a revived chain",
    "row read as it was at a mark",
    "earlier rows dropped for lack of memory",
    "read parked until a mark was confirmed",
    "second replica asked for a late read",
    "map of an unknown manager refused",
    "pull refused by a head that is cut off",
    "row moved to disk",
    "row moved into memory",
    "cold rows fetched for a request",
    "cold rows copied to a joiner",
    "cold row erased",
    "missed deltas replayed",
    "missed deltas read from disk",
    "checkpoint of changes only",
    "arc started empty",
};

// All threads of the process share these counts.
inline std::array<std::atomic<std::uint64_t>, kProbeNames.size()> probe_counts;

inline void Reached(Probe probe) {
  probe_counts[Raw(probe)].fetch_add(1, std::memory_order_relaxed);
}

}  // namespace cr
