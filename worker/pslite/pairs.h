#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include <ps/internal/customer.h>

#include "worker/pslite/message.h"

// Checks, sorts, slices and merges keys with their values, whose size in bytes is `value_size`.
// What does not fit is thrown as dmlc::Error.
namespace cr::pslite {

using ps::internal::RawCall;
using ps::internal::RawPairs;
using ps::internal::RawSlices;

// These two copy nothing.
Message MessageWith(Header header, const RawPairs& pairs);
RawPairs PairsOf(const Message& message);

Message ResponseTo(int app, const ps::SimpleData& request, std::string_view body);

// The other functions take only pairs that have passed this. `what` starts the error's message.
void CheckPairs(const RawPairs& pairs, std::size_t value_size, std::string_view what);

// The pairs at these positions, copied.
RawPairs Select(const RawPairs& pairs, std::size_t value_size, std::span<const std::size_t> which);
// Repeated keys keep their order. Pairs that are sorted already are not copied.
RawPairs Sorted(const RawPairs& pairs, std::size_t value_size);
// Cuts sorted pairs. The last range also takes the keys beyond it.
RawSlices SliceByRange(const RawPairs& pairs, std::size_t value_size,
                       const std::vector<ps::Range>& ranges);

// Fills a pull's arrays from its responses, in the order of its keys.
void Merge(const RawCall& call, std::vector<RawPairs> responses);

}  // namespace cr::pslite
