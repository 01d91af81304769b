#include "tests/sim/world.h"

#include <algorithm>
#include <optional>

#include "core/base/limits.h"

namespace cr::sim {
namespace {

constexpr auto kLater = [](const auto& a, const auto& b) {
  return std::tie(a.time, a.order) > std::tie(b.time, b.order);
};

}  // namespace

// One direction of a connection.
struct Process::Pipe {
  struct Packet {
    Duration arrives;
    std::optional<Frame> frame;  // None: the end.
  };

  Machine from{};
  Machine to{};
  ConnectionId id{};                // The same at both ends.
  std::optional<Endpoint> dialled;  // Until it has arrived.
  std::weak_ptr<Process> reader;
  std::weak_ptr<Process> writer;
  std::deque<Packet> packets;
  bool pumping = false;
  Duration free_at{};
};

void Process::Start(Node& node, const Endpoint& listens) {
  node_ = &node;
  listens_ = listens;
  world_.processes_.push_back(this);
  if (!listens.address.empty()) {
    world_.addresses_[listens.address] = machine_;
    world_.listeners_[{listens.address, listens.lane}] = this;
  }
  Post();
  world_.After(world_.random_.UpTo(world_.options_.tick),
               [self = shared_from_this()] { self->Tick(); });
}

void Process::Kill(bool silent) {
  if (std::exchange(node_, nullptr) == nullptr) return;
  std::erase(world_.processes_, this);
  world_.listeners_.erase({listens_.address, listens_.lane});
  inbox_.clear();
  after_turn = nullptr;
  while (!pipes_.empty()) {
    Pipe& pipe = *pipes_.begin()->second;
    pipe.packets.resize(world_.random_.Below(pipe.packets.size() + 1));
    if (silent) {
      pipes_.erase(pipes_.begin());
    } else {
      Close(pipe.id);
    }
  }
}

void Process::Freeze(bool frozen) {
  frozen_ = frozen;
  if (!frozen) Post();
}

void Process::Post(std::function<void()> work) {
  if (node_ == nullptr) return;
  if (work) inbox_.push_back(std::move(work));
  if (frozen_ || std::exchange(turn_due_, true)) return;
  // Now and then a process is slow to run, so that much gathers in one turn.
  const Duration delay =
      world_.random_.UpTo(world_.options_.latency_max / (world_.random_.OneIn(8) ? 1 : 10));
  world_.After(delay, [self = shared_from_this()] { self->Turn(); });
}

void Process::Tick() {
  if (node_ == nullptr) return;
  tick_due_ = true;
  if (!turn_due_) Turn();
  world_.After(world_.options_.tick, [self = shared_from_this()] { self->Tick(); });
}

void Process::Turn() {
  turn_due_ = false;
  if (node_ == nullptr || frozen_) return;
  for (const std::function<void()>& work : std::exchange(inbox_, {})) {
    work();
    if (node_ == nullptr) return;
  }
  if (std::exchange(tick_due_, false)) node_->OnTick(world_.options_.tick);
  node_->OnTurnEnd();
  if (after_turn) after_turn();
}

ConnectionId Process::Connect(const Endpoint& endpoint) {
  const auto known = world_.addresses_.find(endpoint.address);
  const auto pipe =
      std::make_shared<Pipe>(Pipe{machine_,
                                  known == world_.addresses_.end() ? machine_ : known->second,
                                  ConnectionId{++world_.connections_},
                                  endpoint,
                                  {},
                                  weak_from_this()});
  pipes_[pipe->id] = pipe;
  return pipe->id;
}

void Process::Send(ConnectionId connection, OutFrame out) {
  const auto found = pipes_.find(connection);
  if (found == pipes_.end()) return;
  Frame frame{out.type, out.map_version, Bytes::Copy(out.header), Bytes::Join(out.payload)};
  CR_CHECK(frame.header.size() <= kHeaderBytesMax && frame.payload.size() <= kPayloadBytesMax);
  world_.trace_ = world_.trace_ * 31 + std::hash<std::string>()(out.header) + frame.payload.size() +
                  static_cast<std::uint64_t>(world_.now_.count());
  const std::shared_ptr<Pipe> pipe = found->second;
  if (world_.tap) world_.tap(pipe->from, pipe->to, frame);
  // Rarely, a packet is lost and sent again much later.
  const Duration most = world_.options_.latency_max * (world_.random_.OneIn(200) ? 50 : 1);
  pipe->free_at = std::max(pipe->free_at, world_.now_) +
                  world_.options_.per_byte * static_cast<int>(frame.payload.size());
  pipe->packets.push_back({pipe->free_at + world_.random_.UpTo(most), std::move(frame)});
  world_.Pump(pipe);
}

void Process::Close(ConnectionId connection) {
  const auto entry = pipes_.extract(connection);
  if (!entry) return;
  entry.mapped()->packets.push_back(
      {world_.now_ + world_.random_.UpTo(world_.options_.latency_max)});
  world_.Pump(entry.mapped());
}

std::size_t Process::Backlog(ConnectionId connection) const {
  if (world_.blocked_.empty()) return 0;
  const auto found = pipes_.find(connection);
  if (found == pipes_.end() || !world_.blocked_.contains({machine_, found->second->to})) return 0;
  std::size_t bytes = 0;
  for (const Pipe::Packet& packet : found->second->packets) {
    if (packet.frame) bytes += packet.frame->header.size() + packet.frame->payload.size();
  }
  return bytes;
}

void World::After(Duration delay, std::function<void()> event) {
  heap_.push_back({now_ + delay, ++events_, std::move(event)});
  std::push_heap(heap_.begin(), heap_.end(), kLater);
}

bool World::RunUntil(const std::function<bool()>& done, Duration limit) {
  const Duration end = now_ + limit;
  while (!done()) {
    if (heap_.empty() || heap_.front().time > end) {
      now_ = end;
      return false;
    }
    std::pop_heap(heap_.begin(), heap_.end(), kLater);
    const Event event = std::move(heap_.back());
    heap_.pop_back();
    now_ = event.time;
    event.run();
  }
  return true;
}

void World::RunFor(Duration time) {
  RunUntil([] { return false; }, time);
}

void World::Unblock(Machine from, Machine to) {
  blocked_.erase({from, to});
  for (const PipePtr& pipe : std::exchange(stalled_, {})) {
    pipe->pumping = false;
    Pump(pipe);
  }
}

void World::UnblockAll() {
  blocked_.clear();
  Unblock({}, {});
}

void World::Cut(Machine a, Machine b, bool all) {
  std::vector<PipePtr> between;
  for (const Process* process : processes_) {
    for (const auto& [id, pipe] : process->pipes_) {
      if (pipe->from == a && pipe->to == b) between.push_back(pipe);
    }
  }
  if (!all && !between.empty()) between = {between[random_.Below(between.size())]};
  // Each end gets a part of what was on its way, and then finds the connection gone.
  const auto end = [&](const PipePtr& pipe) {
    pipe->packets.resize(all ? 0 : random_.Below(pipe->packets.size() + 1));
    pipe->packets.push_back({now_ + random_.UpTo(options_.latency_max)});
    Pump(pipe);
  };
  for (const PipePtr& pipe : between) {
    end(pipe);
    if (const std::shared_ptr<Process> reader = pipe->reader.lock()) {
      if (const auto back = reader->pipes_.find(pipe->id); back != reader->pipes_.end())
        end(back->second);
    }
  }
}

void World::Pump(const PipePtr& pipe) {
  if (pipe->packets.empty() || std::exchange(pipe->pumping, true)) return;
  After(std::max(Duration{}, pipe->packets.front().arrives - now_), [this, pipe] { Arrive(pipe); });
}

void World::Accept(const PipePtr& pipe) {
  const Endpoint endpoint = *std::exchange(pipe->dialled, std::nullopt);
  const auto listener = listeners_.find({endpoint.address, endpoint.lane});
  if (listener == listeners_.end()) return;
  Process& reader = *listener->second;
  pipe->reader = reader.weak_from_this();
  reader.pipes_[pipe->id] =
      std::make_shared<Pipe>(Pipe{pipe->to, pipe->from, pipe->id, {}, pipe->writer, pipe->reader});
  reader.Post([&reader, id = pipe->id] { reader.node_->OnAccepted(id); });
}

void World::Arrive(const PipePtr& pipe) {
  if (!blocked_.empty() && blocked_.contains({pipe->from, pipe->to})) {
    stalled_.push_back(pipe);
    return;
  }
  pipe->pumping = false;
  if (pipe->dialled) Accept(pipe);
  const std::shared_ptr<Process> reader = pipe->reader.lock();
  const ConnectionId id = pipe->id;
  if (reader == nullptr || reader->node_ == nullptr) {
    // Nobody is there, so the machine answers with a reset.
    pipe->packets.clear();
    const auto reset = std::make_shared<Pipe>(Pipe{pipe->to, pipe->from, id, {}, pipe->writer});
    reset->packets.push_back({now_ + 2 * options_.latency_max});
    if (const std::shared_ptr<Process> writer = pipe->writer.lock();
        writer != nullptr && writer->pipes_.contains(id)) {
      Pump(reset);
    }
    return;
  }
  for (; !pipe->packets.empty() && pipe->packets.front().arrives <= now_;
       pipe->packets.pop_front()) {
    reader->Post(
        [process = reader.get(), id, frame = std::move(pipe->packets.front().frame)]() mutable {
          if (!process->pipes_.contains(id)) return;
          if (frame) return process->node_->OnFrame(id, *std::move(frame));
          process->Close(id);
          process->node_->OnClosed(id, Fail(Code::kUnavailable, "the connection was reset"));
        });
  }
  Pump(pipe);
}

}  // namespace cr::sim
