#pragma once

#include "worker/api/sdk_state.h"

// How clients and workers end: on request, in destructors, and at exit.
namespace chainring::internal {

// What becomes of the workers that have not finished.
enum class Ending { kFinish, kAbandon };

// Starts ending a worker, and leaves the wait to the caller.
cr::worker::OpPtr StartEnding(ClientState& client, Driver::Lock& lock,
                              cr::worker::GroupWorker& worker, Ending ending);

// Ends the workers, flushes and disconnects, and returns the first failure. It keeps `client`
// alive, since a callback that runs meanwhile may destroy the Client.
cr::Status CloseClient(std::shared_ptr<ClientState> client, OptionalTimeout timeout);

// These are for where no error can be thrown. A failure that the application has not seen goes to
// ReportLoss instead.
void ReleaseClient(std::shared_ptr<ClientState> client, Ending ending, OptionalTimeout timeout);
void ReleaseWorker(WorkerState& worker, Ending ending, OptionalTimeout timeout);
// Ends the workers and flushes, but stays connected, for static destructors that are yet to run.
void FlushForExit(ClientState& client, Ending ending);

}  // namespace chainring::internal
