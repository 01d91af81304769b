#include "worker/link/op.h"

#include <utility>

namespace cr::worker {
namespace {

// Keeps the first failure. An overflow says that the push's other rows are applied, though, so it
// gives way to a failure that shows they were not.
void NoteOutcome(Op& op, const Status& status) {
  if (op.status.code() == Code::kOutOfRange && !status.ok() && status.code() != Code::kOutOfRange) {
    op.status = status;
  }
  op.status.Update(status);
}

}  // namespace

void Completions::Complete(Op& op, const Status& status) {
  if (op.done) return;
  op.done = true;
  op.buffered = false;
  NoteOutcome(op, status);
  for (Op::Callback& callback : std::exchange(op.then, {})) {
    due_.emplace_back(std::move(callback), op.status);
  }
  op.why = nullptr;
  op.follows.clear();
  if (const OpPtr step = std::exchange(op.step, nullptr)) Cancel(*step);
  for (const OpPtr& member : std::exchange(op.members, {})) Cancel(*member);
}

void Completions::CompletePart(Op& op, const Status& status) {
  if (op.done) return;
  NoteOutcome(op, status);
  if (--op.parts == 0) Complete(op, Ok());
}

void Completions::Then(Op& op, Op::Callback callback) {
  if (op.done) {
    due_.emplace_back(std::move(callback), op.status);
  } else {
    op.then.push_back(std::move(callback));
  }
}

void Completions::Follow(const OpPtr& op, const OpPtr& step, std::function<void()> next) {
  auto go_on = [this, op, next = std::move(next)](const Status& status) {
    if (!status.ok()) Complete(*op, status);
    if (!op->done) next();
  };
  if (step->done) return go_on(step->status);
  op->step = step;
  step->then.emplace_back(std::move(go_on));
}

void Completions::Join(const OpPtr& op, std::vector<OpPtr> members) {
  op->parts = members.size();
  for (const OpPtr& member : members) {
    Then(*member, [this, op](const Status& status) { CompletePart(*op, status); });
  }
  op->members = std::move(members);
  if (op->parts == 0) Complete(*op, Ok());
}

void Completions::Run() {
  while (!due_.empty()) {
    const auto [callback, status] = std::move(due_.front());
    due_.pop_front();
    callback(status);
  }
}

}  // namespace cr::worker
