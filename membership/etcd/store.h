#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

#include "core/base/limits.h"
#include "membership/etcd/gateway.h"
#include "membership/etcd/term.h"
#include "storage/disk.h"

namespace cr::membership::etcd {

// The version goes up with any change to what etcd holds. Version 1, whose map has fewer fields, is
// read too, and the first write raises it.
inline constexpr std::uint32_t kFormatVersion = 2;

struct StoreLimits {
  std::size_t part_bytes = 256 * kKiB;    // Well under etcd's limit of 1.5 MiB a request.
  std::size_t records_max = 4096;         // Bounds what a new leader has to read.
  std::size_t history_bytes = 32 * kMiB;  // How much is written between two compactions.
};

// A Disk in etcd, which has only Space::kMeta and is also kept in memory. Its keys are:
//
//   PREFIX:head              the format's version, which records count, and their checksum
//   PREFIX:log/RECORD/PART   the first record holds everything, and each later one a batch
//
// A record's parts are written one at a time, and the last together with the head, so a batch of
// any size takes effect at once. Every request is conditional on the term's fence and on the head.
//
// A write waits out any fault of etcd. It fails only with kAborted, once the term has ended, and
// may then have taken effect or not. Destruction ends the term. If what is stored is damaged, Scan
// gives kDataLoss until a write replaces it all.
//
// Opening reads everything, and gives kUnavailable if that may work later or `wanted` turned false.
// With no `term` the store is only to be read.
Result<std::unique_ptr<storage::Disk>> OpenStore(const Members& members, std::shared_ptr<Term> term,
                                                 const std::function<bool()>& wanted,
                                                 StoreLimits limits = {});

}  // namespace cr::membership::etcd
