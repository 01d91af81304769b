// Pushes and pulls on many tables at once. Neighbouring parts whose tables share slices become one
// request, and any other part is a request of its own.

#include <fmt/format.h>

#include <algorithm>
#include <climits>
#include <utility>

#include "worker/api/sdk_state.h"

namespace chainring {
namespace {

using cr::Keys;
using cr::worker::OpPtr;
using cr::worker::ReadPlan;
using cr::worker::ReadPtr;
using cr::worker::RequestPart;
using cr::worker::Tables;
using cr::worker::WriteBatch;
using internal::Access;
using internal::ClientState;
using internal::Driver;
using internal::Operation;
using internal::Requester;
using internal::ValueOrThrow;

struct Group {
  Tables tables;
  std::vector<RequestPart> parts;
  int priority = 0;
};

std::span<const float> ValuesOf(const TableValues& part) { return part.values; }
std::span<const float> ValuesOf(const TableKeys& /*part*/) { return {}; }

// The calls of a client, or of one of its workers.
class ManyTables {
 public:
  explicit ManyTables(const Client& client) : client_(Access::Of(client)), requester_{*client_} {}
  ManyTables(const Client& client, MaxAge max_age)
      : client_(Access::Of(client)),
        requester_{*client_, nullptr, 0, internal::DurationOf(max_age)} {}
  explicit ManyTables(const Worker& worker)
      : client_(Access::Of(worker).client), requester_{*client_, Access::Of(worker).worker.get()} {}

  Pending Push(const std::vector<TableValues>& parts) const {
    const std::vector<Group> groups = GroupsOf(parts);
    const std::shared_ptr<const cr::worker::Layout> layout = client_->Layout();
    std::vector<WriteBatch> batches;
    batches.reserve(groups.size());
    for (const Group& group : groups) {
      const RequestPart& first = group.parts[0];
      batches.push_back(ValueOrThrow(group.parts.size() > 1
                                         ? CutUpdates(*layout, group.parts)
                                         : CutWrite(*first.shape, *layout, cr::WriteKind::kUpdate,
                                                    Keys::List(first.keys), first.values)));
    }
    auto operation = std::make_shared<Operation>(Operation{client_});
    Driver::Lock lock = client_->driver.lock();
    requester_.AwaitCapacity(lock);
    if (groups.size() == 1) {
      operation->write = For(groups[0]).Queue(groups[0].tables, std::move(batches[0]));
    } else {
      for (const Group& group : groups) requester_.CheckPush(group.tables);
      for (std::size_t i = 0; i < groups.size(); ++i) {
        operation->members.push_back(For(groups[i]).Queue(groups[i].tables, std::move(batches[i])));
      }
      operation->write = std::make_shared<cr::worker::Op>();
      client_->node().Combine(operation->write, operation->members);
    }
    client_->driver.KickSoon(lock);
    return Access::Wrap<Pending>(std::move(operation));
  }

  void Pull(const std::vector<TableKeys>& parts, std::span<float> out,
            OptionalTimeout timeout) const {
    if (const std::size_t floats = FloatsFor(parts); floats != out.size()) {
      throw InvalidArgument(fmt::format("the rows of these keys need room for {} values, not {}",
                                        floats, out.size()));
    }
    const auto op = std::make_shared<cr::worker::ReadOp>();
    op->out = out;
    const internal::Deadline deadline = client_->After(timeout);
    Driver::Lock lock = Queue(parts, op);
    client_->Call(lock, *op, deadline);
  }

  std::vector<std::vector<float>> Pull(const std::vector<TableKeys>& parts,
                                       OptionalTimeout timeout) const {
    const ReadPtr all = internal::NewRead(FloatsFor(parts));
    Pull(parts, all->out, timeout);
    std::vector<std::vector<float>> rows;
    rows.reserve(parts.size());
    const float* next = all->out.data();
    for (const TableKeys& part : parts) {
      next += rows.emplace_back(next, next + part.keys.size() * part.table.Dim()).size();
    }
    return rows;
  }

  PendingRows PullAsync(const std::vector<TableKeys>& parts) const {
    auto operation = std::make_shared<Operation>(
        Operation{client_, nullptr, internal::NewRead(FloatsFor(parts))});
    Driver::Lock lock = Queue(parts, operation->read);
    client_->driver.KickSoon(lock);
    return Access::Wrap<PendingRows>(std::move(operation));
  }

 private:
  static std::size_t FloatsFor(const std::vector<TableKeys>& parts) {
    std::size_t floats = 0;
    for (const TableKeys& part : parts) {
      floats += internal::Requests(part.table).FloatsFor(Keys::List(part.keys));
    }
    return floats;
  }

  template <typename Part>
  std::vector<Group> GroupsOf(const std::vector<Part>& parts) const {
    std::vector<Group> groups;
    bool open = false;
    int priority = INT_MIN;
    for (const Part& part : parts) {
      const internal::TableState& table = Access::Of(part.table);
      if (table.client != client_) {
        throw InvalidArgument(
            fmt::format("table '{}' was opened by another Client", table.shape.name));
      }
      const bool shares = table.shape.shares_slices();
      if (!std::exchange(open, shares) || !shares ||
          groups.back().parts.size() == cr::worker::kPartsMax) {
        groups.emplace_back();
      }
      groups.back().tables.push_back(table.id);
      groups.back().parts.push_back({&table.shape, part.keys, ValuesOf(part)});
      priority = std::max(priority, table.priority);
    }
    for (Group& group : groups) group.priority = priority;
    return groups;
  }

  Requester For(const Group& group) const { return {*client_, requester_.worker, group.priority}; }

  // Cuts the pull outside the lock, queues it, and returns with the lock held.
  Driver::Lock Queue(const std::vector<TableKeys>& parts, const ReadPtr& op) const {
    const std::vector<Group> groups = GroupsOf(parts);
    const std::shared_ptr<const cr::worker::Layout> layout = client_->Layout();
    std::vector<ReadPlan> plans;
    plans.reserve(groups.size());
    for (const Group& group : groups) {
      const RequestPart& first = group.parts[0];
      plans.push_back(group.parts.size() > 1
                          ? CutReads(*layout, group.parts)
                          : ValueOrThrow(CutRead(*first.shape, *layout, Keys::List(first.keys))));
    }
    Driver::Lock lock = client_->driver.lock();
    if (requester_.worker == nullptr) {
      std::vector<cr::worker::ReadPart> reads;
      reads.reserve(groups.size());
      for (std::size_t i = 0; i < groups.size(); ++i) {
        plans[i].priority = groups[i].priority;
        reads.push_back({groups[i].tables, std::move(plans[i])});
      }
      requester_.Read(std::move(reads), op);
    } else if (groups.size() == 1) {
      For(groups[0]).Queue(groups[0].tables, std::move(plans[0]), op);
    } else {
      QueueMembers(groups, std::move(plans), op);
    }
    return lock;
  }

  void QueueMembers(const std::vector<Group>& groups, std::vector<ReadPlan> plans,
                    const ReadPtr& op) const {
    cr::worker::ClientNode& node = client_->node();
    std::vector<ReadPtr> members;
    members.reserve(plans.size());
    std::size_t offset = 0;
    for (const ReadPlan& plan : plans) {
      const ReadPtr& member = members.emplace_back(std::make_shared<cr::worker::ReadOp>());
      member->out = op->out.subspan(std::exchange(offset, offset + plan.floats), plan.floats);
      node.Then(*member, [op, member](const cr::Status&) {
        if (!op->done) op->staleness = std::max(op->staleness, member->staleness);
      });
    }
    node.Combine(op, {members.begin(), members.end()});
    try {
      for (std::size_t i = 0; i < groups.size(); ++i) {
        For(groups[i]).Queue(groups[i].tables, std::move(plans[i]), members[i]);
      }
    } catch (const Error&) {
      // The members that were queued must not write to the caller's array later.
      node.Cancel(*op);
      throw;
    }
  }

  const std::shared_ptr<ClientState>& client_;
  const Requester requester_;
};

}  // namespace

Pending Client::PushMany(const std::vector<TableValues>& parts) {
  return ManyTables(*this).Push(parts);
}

std::vector<std::vector<float>> Client::PullMany(const std::vector<TableKeys>& parts,
                                                 OptionalTimeout timeout) {
  return ManyTables(*this).Pull(parts, timeout);
}

void Client::PullMany(const std::vector<TableKeys>& parts, std::span<float> out,
                      OptionalTimeout timeout) {
  ManyTables(*this).Pull(parts, out, timeout);
}

PendingRows Client::PullManyAsync(const std::vector<TableKeys>& parts) {
  return ManyTables(*this).PullAsync(parts);
}

std::vector<std::vector<float>> Client::PullMany(const std::vector<TableKeys>& parts,
                                                 MaxAge max_age, OptionalTimeout timeout) {
  return ManyTables(*this, max_age).Pull(parts, timeout);
}

void Client::PullMany(const std::vector<TableKeys>& parts, std::span<float> out, MaxAge max_age,
                      OptionalTimeout timeout) {
  ManyTables(*this, max_age).Pull(parts, out, timeout);
}

PendingRows Client::PullManyAsync(const std::vector<TableKeys>& parts, MaxAge max_age) {
  return ManyTables(*this, max_age).PullAsync(parts);
}

Pending Worker::PushMany(const std::vector<TableValues>& parts) {
  return ManyTables(*this).Push(parts);
}

std::vector<std::vector<float>> Worker::PullMany(const std::vector<TableKeys>& parts,
                                                 OptionalTimeout timeout) {
  return ManyTables(*this).Pull(parts, timeout);
}

void Worker::PullMany(const std::vector<TableKeys>& parts, std::span<float> out,
                      OptionalTimeout timeout) {
  ManyTables(*this).Pull(parts, out, timeout);
}

PendingRows Worker::PullManyAsync(const std::vector<TableKeys>& parts) {
  return ManyTables(*this).PullAsync(parts);
}

}  // namespace chainring
