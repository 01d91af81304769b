#pragma once

#include <absl/functional/function_ref.h>

#include <chainring/chainring.h>

#include "core/base/status.h"
#include "worker/api/row_batch.h"

namespace cr::worker {

// Visits a sparse table's stored rows in key order, until `visit` returns false. With `since`, the
// number of an export, it visits any table's changes since then instead, and fails with kOutOfRange
// if an arc has forgotten some. The timeout bounds the wait for each batch.
Status ScanPages(const chainring::Table& table, KeyRange range, std::uint32_t since,
                 absl::FunctionRef<bool(const RowBatch&)> visit,
                 chainring::OptionalTimeout timeout = {});

}  // namespace cr::worker
