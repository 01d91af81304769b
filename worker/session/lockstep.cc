#include "worker/session/lockstep.h"

#include <utility>

namespace cr::worker {

void Round::Cut() { batch = CutHeld(shape, *layout, std::exchange(rows, {})); }

OpPtr Lockstep::Hold(HeldRows rows) {
  auto op = std::make_shared<Op>();
  op->buffered = true;
  op->parts = 1;
  op->why = [] { return "waiting for the end of its iteration"; };
  held_.push_back({std::move(rows), op});
  return op;
}

void Lockstep::NotePull(OpPtr pull) {
  while (!pulls_.empty() && pulls_.front()->done) pulls_.pop_front();
  pulls_.push_back(std::move(pull));
}

RoundPtr Lockstep::End(const RangeIteration& ends, std::shared_ptr<const Layout> layout,
                       std::vector<OpPtr>& ended) {
  auto round = std::make_shared<Round>(Round{shape_, std::move(layout)});
  round->ends = ends;
  round->pulls = std::exchange(pulls_, {});
  round->op = std::make_shared<Op>();
  round->op->observed = true;  // Its pushes report for it.
  round->op->parts = 1;
  for (Held& held : held_) {
    HeldRows rows = TakeRange(shape_, held.rows, ends.range);
    if (rows.count == 0) continue;
    round->rows.push_back(std::move(rows));
    completions_.Then(*round->op,
                      [&completions = completions_, op = held.op](const Status& status) {
                        completions.CompletePart(*op, status);
                      });
    if (held.rows.count > 0) {
      ++held.op->parts;
    } else {
      held.op->buffered = false;
      ended.push_back(held.op);
    }
  }
  std::erase_if(held_, [](const Held& held) { return held.rows.count == 0; });
  rounds_.push_back(round);
  return round;
}

RoundPtr Lockstep::TakeReady() {
  if (rounds_.empty() || AwaitedPull() != nullptr) return nullptr;
  if (!rounds_.front()->cut || !rounds_.front()->in_turn) return nullptr;
  RoundPtr round = std::move(rounds_.front());
  rounds_.pop_front();
  return round;
}

const Op* Lockstep::AwaitedPull() const {
  if (rounds_.empty()) return nullptr;
  std::deque<OpPtr>& pulls = rounds_.front()->pulls;
  while (!pulls.empty() && pulls.front()->done) pulls.pop_front();
  return pulls.empty() ? nullptr : pulls.front().get();
}

void Lockstep::DropHeld(const Status& reason) {
  for (const Held& held : std::exchange(held_, {})) completions_.Complete(*held.op, reason);
}

std::vector<OpPtr> Lockstep::Fail(const Status& reason) {
  std::vector<OpPtr> pushes;
  for (const Held& held : std::exchange(held_, {})) {
    completions_.Complete(*held.op, reason);
    pushes.push_back(held.op);
  }
  for (const RoundPtr& round : std::exchange(rounds_, {}))
    completions_.Complete(*round->op, reason);
  return pushes;
}

}  // namespace cr::worker
