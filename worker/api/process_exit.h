#pragma once

#include <memory>

#include "core/base/status.h"

// Keeps a process from exiting with status 0 while it has lost writes that it never heard of. All
// thread-safe. A forked child starts with no clients and no losses.
namespace chainring::internal {

struct ClientState;

// The client is flushed if it is still open when the process exits.
void FlushAtExit(const std::shared_ptr<ClientState>& client);

// For a client that a forked child has inherited, whose threads and connections are the parent's.
void NeverDestroy(std::shared_ptr<ClientState> client);

// Logs the cause, and turns a later exit status of 0 into 1.
void ReportLoss(const cr::Status& cause);
// For a process that ends with no exit handlers.
bool LossReported();

}  // namespace chainring::internal
