#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/proto/data.pb.h"
#include "core/proto/manager.pb.h"
#include "worker/session/client_node.h"

namespace cr::worker {

// A ClientNode whose manager and servers are played by the test. There are two arcs, both with the
// chain ["a", "b"], and one dense table of 100 keys, so keys 0 to 49 are on arc 0.
class ScriptedPeers : public Network {
 public:
  static constexpr TableId kTable{1};
  static constexpr GroupId kGroup{1};
  static constexpr SessionId kOther{77};  // The other worker of the group.

  // What has reached one address, and has not been taken by the test.
  struct Peer {
    ConnectionId connection{};
    int connections = 0;
    std::vector<FrameType> frames;
    std::vector<pb::Request> requests;
    std::vector<pb::PushSlice> pushes;
    std::vector<std::uint32_t> widths;  // Of the tables that the last push frame listed.
    std::vector<pb::PullSlice> pulls;
    std::vector<pb::Query> queries;
  };

  explicit ScriptedPeers(Mode mode = Mode::kEventual, NodeOptions options = {})
      : node(WithManager(std::move(options)), *this) {
    map.cluster = ClusterId{9};
    map.root = {{.arcs = 2, .replicas = 2, .min_copies = 2}, ServerId{2}, kTable, kGroup};
    for (const std::uint32_t id : {1, 2}) {
      map.servers[ServerId{id}] = {.disk = DiskId{id},
                                   .incarnation = Incarnation{1},
                                   .address = id == 1 ? "a" : "b",
                                   .up = true};
    }
    map.chains.assign(2, {Epoch{1},
                          {{ServerId{1}, Incarnation{1}}, {ServerId{2}, Incarnation{1}}},
                          {ServerId{1}, ServerId{2}}});
    spec() = {
        .name = "t", .dense_size = 100, .mode = mode, .delay = mode == Mode::kBounded ? 2 : 0};
    node.OnTurnEnd();
    Publish();
  }

  TableSpec& spec() { return map.tables[kTable].spec; }
  Peer& peer(const std::string& address) { return peers_[address]; }

  template <typename Message>
  void Deliver(const std::string& from, FrameType type, const Message& header, Bytes payload = {}) {
    node.OnFrame(peer(from).connection,
                 {type, map.version, Bytes::Copy(header.SerializeAsString()), std::move(payload)});
    node.OnTurnEnd();
  }

  // Gives the node the next version of `map`.
  void Publish(const std::string& from = "manager") {
    map.version = Next(map.version);
    node.OnFrame(peer(from).connection,
                 {FrameType::kMapUpdate, map.version, EncodeUpdate(node.map(), map)});
    CR_CHECK(node.map().version == map.version);
    node.OnTurnEnd();
  }

  void Break(const std::string& address) {
    node.OnClosed(std::exchange(peer(address).connection, {}), absl::UnavailableError("reset"));
    node.OnTurnEnd();
  }

  // The manager keeps answering pings meanwhile, if it is connected.
  void Pass(Duration time) {
    for (; time > Duration{}; time -= kTickInterval) {
      node.OnTick(kTickInterval);
      Deliver("manager", FrameType::kPong, pb::Request());
    }
  }

  std::vector<pb::Request> Requests() { return Take(peer("manager").requests); }
  std::vector<pb::PushSlice> Pushes(const std::string& at = "a") { return Take(peer(at).pushes); }
  std::vector<pb::PullSlice> Pulls(const std::string& at = "a") { return Take(peer(at).pulls); }

  void Respond(const pb::Request& request, const Status& status) {
    pb::Response response;
    response.set_id(request.id());
    response.set_code(static_cast<std::uint32_t>(status.code()));
    response.set_message(MessageOf(status));
    Deliver("manager", FrameType::kResponse, response);
  }

  void Acknowledge(const std::vector<pb::PushSlice>& slices, const std::string& from = "a") {
    pb::Reply reply;
    for (const pb::PushSlice& slice : slices) reply.add_acknowledged(slice.ticket());
    Deliver(from, FrameType::kReply, reply);
  }

  void Answer(std::uint64_t ticket, pb::Answer::Outcome outcome,
              const std::vector<float>& rows = {}) {
    ByteWriter payload;
    payload.PutArray<float>(rows);
    pb::Reply reply;
    pb::Answer& answer = *reply.add_answers();
    answer.set_ticket(ticket);
    answer.set_outcome(outcome);
    answer.set_payload_bytes(static_cast<std::uint32_t>(payload.size()));
    answer.set_blocker(Raw(kOther));
    answer.set_code(static_cast<std::uint32_t>(Code::kResourceExhausted));
    Deliver("a", FrameType::kReply, reply, payload.Finish());
  }

  // Lists the session that the node has asked for.
  SessionId Admit() {
    const pb::Request::OpenSession open = Requests().at(0).open_session();
    const SessionId id{open.session()};
    const auto info = [&](GroupId group) {
      return SessionInfo{"host:1", std::chrono::seconds(10), group, Next(map.version)};
    };
    map.sessions[id] = info(open.group().empty() ? GroupId{} : kGroup);
    if (!open.group().empty()) {
      map.sessions[kOther] = info(kGroup);
      map.groups[kGroup] = {"job", 2, true, 0, {{id, 0}, {kOther, 1}}};
    }
    Publish();
    return id;
  }

  std::shared_ptr<GroupWorker> Join() {
    auto worker = node.Join({"job", 2});
    Admit();
    return worker;
  }

  void ListTable() {
    map.groups[kGroup].tables = {kTable};
    Publish();
  }

  // A push of ones.
  WriteBatch Batch(const std::vector<Key>& keys) {
    return *CutWrite(Shape(spec()), *node.layout(), WriteKind::kUpdate, Keys::List(keys),
                     std::vector<float>(keys.size(), 1));
  }
  OpPtr Push(const std::vector<Key>& keys) { return node.Write(kTable, Batch(keys)); }

  ReadPtr Pull(const std::vector<Key>& keys, GroupWorker* worker = nullptr) {
    auto op = std::make_shared<ReadOp>();
    op->rows.resize(keys.size());
    op->out = op->rows;
    ReadPlan plan = *CutRead(Shape(spec()), *node.layout(), Keys::List(keys));
    if (worker != nullptr) {
      worker->Pull(kTable, std::move(plan), op);
    } else {
      node.Pull(kTable, std::move(plan), op);
    }
    return op;
  }

  ConnectionId Connect(const Endpoint& endpoint) override {
    addresses_.push_back(endpoint.address);
    ++peer(endpoint.address).connections;
    return peer(endpoint.address).connection = ConnectionId{addresses_.size()};
  }

  void Send(ConnectionId connection, OutFrame frame) override {
    Peer& to = peer(addresses_.at(Raw(connection) - 1));
    CR_CHECK(to.connection == connection);
    to.frames.push_back(frame.type);
    if (frame.type == FrameType::kRequest) to.requests.push_back(Parse<pb::Request>(frame));
    if (frame.type == FrameType::kQuery) to.queries.push_back(Parse<pb::Query>(frame));
    if (frame.type == FrameType::kPush) {
      const auto push = Parse<pb::Push>(frame);
      Append(push, to.pushes);
      to.widths.clear();
      for (int i = 1; i < push.tables_size(); i += 2) to.widths.push_back(push.tables(i));
    }
    if (frame.type == FrameType::kPull) Append(Parse<pb::Pull>(frame), to.pulls);
  }

  void Close(ConnectionId connection) override {
    peer(addresses_.at(Raw(connection) - 1)).connection = {};
  }
  std::size_t Backlog(ConnectionId /*connection*/) const override { return backlog; }

  std::size_t backlog = 0;
  ClusterMap map;
  ClientNode node;

 private:
  static NodeOptions WithManager(NodeOptions options) {
    options.managers = {"manager"};
    return options;
  }

  template <typename Message>
  static Message Parse(const OutFrame& frame) {
    Message message;
    CR_CHECK(message.ParseFromString(frame.header));
    return message;
  }

  template <typename Message, typename Item>
  static void Append(const Message& message, std::vector<Item>& items) {
    items.insert(items.end(), message.slices().begin(), message.slices().end());
  }

  template <typename Item>
  std::vector<Item> Take(std::vector<Item>& items) {
    node.OnTurnEnd();
    return std::exchange(items, {});
  }

  std::map<std::string, Peer> peers_;
  std::vector<std::string> addresses_;
};

}  // namespace cr::worker
