#include <algorithm>
#include <deque>
#include <numeric>

#include "core/proto/manager.pb.h"
#include "tests/sim/workload.h"

namespace cr::sim {
namespace {

constexpr std::uint32_t kInputs = 2;
constexpr std::uint32_t kKeysAChunk = 3;

// One session of a learner. A learner whose session ends begins another.
struct Life {
  Client* client = nullptr;
  std::shared_ptr<worker::GroupWorker> worker;
  SessionId session{};
  worker::OpPtr waiting;
  MapVersion took_under{};  // When it asked for its latest chunk.
  bool over = false;
};

struct Chunk {
  std::vector<const Life*> takers;
  // The map under which it was last taken, if the manager has since said that it is done.
  std::optional<MapVersion> finished;
};

class ShareChunksWorkload final : public Workload {
 public:
  ShareChunksWorkload(Cluster& cluster, std::uint32_t workers, std::uint32_t chunks_an_input)
      : cluster_(cluster),
        random_(cluster.world.random().Bits()),
        table_(cluster.CreateTable({})),
        chunks_an_input_(chunks_an_input),
        chunks_(std::size_t{kInputs} * chunks_an_input),
        pause_max_(random_.Pick<Duration>({1ms, 30ms, 200ms})) {
    for (std::uint32_t i = 0; i < workers; ++i) clients_.push_back(&Connect());
    for (Client* client : clients_) Begin(*client);
  }

  bool Done() const override {
    return std::all_of(lives_.begin(), lives_.end(),
                       [](const Life& life) { return life.over || life.client->killed(); });
  }

  std::string Explain() override {
    std::string text;
    for (Life& life : lives_) {
      if (life.over || life.client->killed()) continue;
      text += fmt::format("a learner: {}\n", life.waiting->done
                                                 ? "waiting for others' chunks"
                                                 : life.client->node().Explain(*life.waiting));
    }
    return text;
  }

  void CheckFinal() override {
    // The job is started again, and so finishes whatever the dead have left.
    Begin(Connect());
    cluster_.Await([this] { return Done(); }, "the job to resume and end");
    Require(AllDone(cluster_.map()), "the job ended with chunks that are not done");

    std::vector<Key> keys(chunks_.size() * kKeysAChunk);
    std::iota(keys.begin(), keys.end(), 0);
    const std::vector<float> rows = cluster_.Pull(table_, keys);
    for (const Key key : keys) {
      const std::size_t takers = chunks_[key / kKeysAChunk].takers.size();
      Require(rows[key] >= 1, "chunk {} is done, but lacks a push", key / kKeysAChunk);
      Require(rows[key] <= static_cast<float>(takers),
              "chunk {} was taken {} times, and learned {}", key / kKeysAChunk, takers, rows[key]);
    }
  }

  std::vector<Client*> clients() override { return clients_; }

 private:
  Client& Connect() {
    Client& client = cluster_.AddClient();
    cluster_.AwaitOk(client, client.node().connected());
    return client;
  }

  // What no server had stored is lost with the manager's disk.
  bool Recovered() const { return cluster_.manager.config.recover; }

  bool AllDone(const ClusterMap& map) const {
    std::uint64_t done = 0;
    for (const auto& [id, input] : map.inputs) done += input.table == table_ ? input.done() : 0;
    return done == chunks_.size();
  }

  template <typename Next>
  void Then(Life& life, const worker::OpPtr& op, Next next) {
    life.waiting = op;
    life.client->node().Then(*op, [this, &life, next](const Status& status) {
      if (status.ok()) return next();
      Require(status.code() != Code::kNotFound, "{}", MessageOf(worker::TableGone()));
      Require(status.code() == Code::kAborted || status.code() == Code::kDataLoss,
              "a learner's call failed: {}", MessageOf(status));
      life.over = true;
      life.worker->Close(status);
      status.code() == Code::kDataLoss ? ConnectAgain() : Begin(*life.client);
    });
  }

  // A client that has seen a rollback stays failed.
  void ConnectAgain() {
    Client& client = cluster_.AddClient();
    Life& life = lives_.emplace_back(Life{.client = &client, .waiting = client.node().connected()});
    client.node().Then(*life.waiting, [this, &life](const Status& status) {
      Require(status.ok(), "a learner cannot connect again: {}", MessageOf(status));
      life.over = true;
      Begin(*life.client);
    });
  }

  template <typename Kind, typename Next>
  void Ask(Life& life, pb::Request& request, Kind& kind, Next next) {
    kind.set_session(Raw(life.session));
    kind.set_table(Raw(table_));
    const worker::ManagerPtr op = life.client->node().manager().Ask(request);
    Then(life, op, [next, &bytes = op->response] {
      pb::Response response;
      Require(response.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())),
              "a response does not parse");
      next(response);
    });
  }

  void Begin(Client& client) {
    Life& life = lives_.emplace_back(Life{&client, client.node().Join({"job", 1})});
    life.session = life.worker->id();
    Then(life, life.worker->joined(), [this, &life] { Offer(life); });
  }

  void Offer(Life& life) {
    pb::Request request;
    pb::Request::OfferInputs& offer = *request.mutable_offer_inputs();
    for (std::uint32_t i = 0; i < kInputs; ++i) {
      pb::Request::OfferInputs::Input& input = *offer.add_inputs();
      input.set_name(std::to_string(i));
      input.set_chunks(chunks_an_input_);
    }
    Ask(life, request, offer, [this, &life](const pb::Response&) { Take(life); });
  }

  void Take(Life& life) {
    life.took_under = life.client->map().version;
    pb::Request request;
    Ask(life, request, *request.mutable_take_chunk(), [this, &life](const pb::Response& response) {
      if (response.has_chunk()) return Learn(life, response.chunk());
      if (!AllDone(life.client->map())) {
        return life.client->Later(100ms, [this, &life] { Offer(life); });
      }
      Then(life, life.worker->Finish(), [&life] { life.over = true; });
    });
  }

  void Learn(Life& life, const pb::Response::Chunk& given) {
    const std::size_t number = std::stoul(given.name()) * chunks_an_input_ + given.index();
    NoteTaken(number, life);
    Require(life.client->map().Find(table_) != nullptr, "{}", MessageOf(worker::TableGone()));
    for (Key i = 0; i < kKeysAChunk; ++i) {
      life.client->Write(table_, {number * kKeysAChunk + i}, {1}, life.worker.get());
    }
    life.client->Later(random_.UpTo(pause_max_), [this, &life, given, number] {
      life.client->node();
      Then(life, life.worker->Flush(),
           [this, &life, given, number] { Finish(life, given, number); });
    });
  }

  void Finish(Life& life, const pb::Response::Chunk& given, std::size_t number) {
    pb::Request request;
    pb::Request::FinishChunk& finish = *request.mutable_finish_chunk();
    finish.set_input(given.input());
    finish.set_index(given.index());
    Ask(life, request, finish, [this, &life, number](const pb::Response&) {
      chunks_[number].finished = life.took_under;
      Take(life);
    });
  }

  void NoteTaken(std::size_t number, const Life& life) {
    Chunk& chunk = chunks_.at(number);
    // A session that has ended may yet read an old answer, but can push nothing.
    const ClusterMap& map = cluster_.map();
    if (!Recovered() && map.Find(life.session) != nullptr) {
      Require(!chunk.finished || map.root.rollback.version > *chunk.finished,
              "chunk {} is done, and is handed out again", number);
      for (const Life* earlier : chunk.takers) {
        Require(life.client->map().Find(earlier->session) == nullptr,
                "chunk {} is handed out again, and its worker is not gone", number);
      }
    }
    chunk.takers.push_back(&life);
  }

  Cluster& cluster_;
  Random random_;
  const TableId table_;
  const std::uint32_t chunks_an_input_;
  std::vector<Chunk> chunks_;
  const Duration pause_max_;
  std::vector<Client*> clients_;
  std::deque<Life> lives_;
};

}  // namespace

std::unique_ptr<Workload> ShareChunks(Cluster& cluster, std::uint32_t workers,
                                      std::uint32_t chunks_an_input) {
  return std::make_unique<ShareChunksWorkload>(cluster, workers, chunks_an_input);
}

}  // namespace cr::sim
