#include "worker/api/closing.h"

#include <utility>
#include <vector>

#include "worker/api/process_exit.h"

namespace chainring::internal {
namespace {

using cr::worker::OpPtr;

cr::Status EndWorkersAndFlush(ClientState& client, Driver::Lock& lock, Ending ending,
                              const Deadline& deadline) {
  // All start before any is waited for, because a worker may need the others to end their
  // iterations.
  std::vector<OpPtr> ops;
  for (const auto& worker : client.node().workers()) {
    const bool joined = worker->joined()->done;
    OpPtr op = StartEnding(client, lock, *worker, ending);
    if (joined) ops.push_back(std::move(op));
  }
  ops.push_back(client.node().plain().Flush());
  cr::Status status;
  for (const OpPtr& op : ops) status.Update(client.AwaitUnreported(lock, *op, deadline));
  return status;
}

// Releases the lock.
void Disconnect(ClientState& client, Driver::Lock& lock, const Deadline& deadline) {
  // Sessions that are left would hold up their groups until they timed out.
  const cr::Status closed = cr::Fail(cr::Code::kAborted, "the client is closed");
  std::vector<OpPtr> ops{client.node().plain().Close(closed)};
  for (const auto& worker : client.node().workers()) ops.push_back(worker->Close(closed));
  for (const OpPtr& op : ops) client.AwaitUnreported(lock, *op, deadline).IgnoreError();
  lock.unlock();
  client.driver.Stop(closed);
  client.callbacks.Stop();
}

// `sessions` is the node or one session.
template <typename Sessions>
void ReportUnseen(const ClientState& client, Sessions& sessions, Ending ending) {
  const cr::Status unseen = sessions.Unreported();
  sessions.NoteAllReported();
  // An application that gives up after a Timeout knows that its writes are in doubt.
  const bool known =
      ending == Ending::kAbandon && client.timed_out && absl::IsDeadlineExceeded(unseen);
  if (!unseen.ok() && !known) ReportLoss(unseen);
}

}  // namespace

cr::Status CloseClient(std::shared_ptr<ClientState> client, OptionalTimeout timeout) {
  const Deadline deadline = client->After(timeout);
  Driver::Lock lock = client->driver.lock();
  if (std::exchange(client->closing, true)) return cr::Ok();
  cr::Status status = client->node().GroupFailure();
  status.Update(EndWorkersAndFlush(*client, lock, Ending::kFinish, deadline));
  status.Update(client->node().Unreported());
  Disconnect(*client, lock, deadline);
  return status;
}

void ReleaseClient(std::shared_ptr<ClientState> client, Ending ending, OptionalTimeout timeout) {
  const Deadline deadline = client->After(timeout);
  Driver::Lock lock = client->driver.lock();
  if (std::exchange(client->closing, true)) return;
  EndWorkersAndFlush(*client, lock, ending, deadline).IgnoreError();
  ReportUnseen(*client, client->node(), ending);
  Disconnect(*client, lock, deadline);
}

void ReleaseWorker(WorkerState& worker, Ending ending, OptionalTimeout timeout) {
  ClientState& client = *worker.client;
  const Deadline deadline = client.After(timeout);
  Driver::Lock lock = client.driver.lock();
  if (client.closing || std::exchange(worker.finish_called, true)) return;
  const OpPtr op = StartEnding(client, lock, *worker.worker, ending);
  if (client.AwaitUnreported(lock, *op, deadline).code() != cr::Code::kDeadlineExceeded) {
    ReportUnseen(client, *worker.worker, ending);
  }
  // After a timeout its writes stay queued, and the client's own end judges them.
}

void FlushForExit(ClientState& client, Ending ending) {
  const Deadline deadline = client.After({});
  Driver::Lock lock = client.driver.lock();
  if (client.closing) return;
  EndWorkersAndFlush(client, lock, ending, deadline).IgnoreError();
  ReportUnseen(client, client.node(), ending);
}

}  // namespace chainring::internal
