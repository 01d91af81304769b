#include <algorithm>
#include <span>

#include "tests/sim/workload.h"

namespace cr::sim {
namespace {

// One worker's pushes to one key.
struct Cell {
  std::vector<Iteration> issued;  // The iteration of each.
  std::size_t at_least = 0;       // Acknowledged, or shown by a pull: committed either way.
};

struct Reader {
  Client* client = nullptr;
  std::vector<std::size_t> must_see;  // By cell: its own pushes, and all that it has seen.
  worker::OpPtr waiting;
  bool over = false;
};

struct Writer : Reader {
  std::uint32_t column = 0;
  std::shared_ptr<worker::GroupWorker> worker;
  std::uint32_t steps = 0;
  std::vector<Iteration> ended;  // By block.
  bool finishing = false;
  bool ever_suspended = false;
  std::vector<std::vector<std::size_t>> at_barrier;  // By barrier and key: its pushes until then.
};

class CountPushesWorkload final : public Workload {
 public:
  CountPushesWorkload(Cluster& cluster, const GroupOptions& options)
      : cluster_(cluster),
        random_(cluster.world.random().Bits()),
        options_(options),
        space_(options, random_),
        dim_(options.workers + (options.comings_and_goings ? 1 : 0)),
        cells_(std::size_t{options.keys} * dim_),
        writers_(dim_) {
    for (std::uint32_t number = 0; number < options.tables; ++number) {
      tables_.push_back(cluster.CreateTable({.dim = dim_,
                                             .dense_size = options.dense ? options.keys : 0,
                                             .mode = options.mode,
                                             .delay = options.delay}));
    }
    for (std::uint32_t column = 0; column < dim_; ++column) {
      Writer& writer = writers_[column];
      writer.column = column;
      writer.ended.resize(options.blocks);
      Connect(writer);
    }
    Connect(reader_);
    for (std::uint32_t column = 0; column < options.workers; ++column) Join(writers_[column]);
    // A group that never starts is no fault of the cluster's, so no worker may die before then.
    for (std::uint32_t column = 0; column < options.workers; ++column) {
      cluster.AwaitOk(*writers_[column].client, writers_[column].worker->joined());
    }
    Read();
  }

  bool Done() const override {
    return std::all_of(writers_.begin(), writers_.end(), [](const Writer& writer) {
      return writer.over || writer.client->killed() || writer.worker == nullptr;
    });
  }

  std::string Explain() override {
    std::string text;
    for (Writer& writer : writers_) {
      if (writer.over || writer.client->killed() || writer.waiting == nullptr) continue;
      text += fmt::format("worker {} at step {}: {}\n", writer.column, writer.steps,
                          writer.client->node().Explain(*writer.waiting));
    }
    return text;
  }

  void CheckFinal() override {
    reader_.client->Kill();
    for (const TableId table : tables_) {
      const std::vector<float> rows = cluster_.Pull(table, space_.keys());
      for (std::size_t cell = 0; cell < cells_.size(); ++cell) {
        if (tables_[cell / dim_ % tables_.size()] != table) {
          Require(rows[cell] == 0, "a push reached the wrong table");
          continue;
        }
        Check(cell, rows[cell], RolledBack(cluster_.map()) ? 0 : cells_[cell].at_least,
              "what was committed");
      }
    }
  }

  std::vector<Client*> clients() override {
    std::vector<Client*> all{reader_.client};
    for (Writer& writer : writers_) all.push_back(writer.client);
    return all;
  }

 private:
  std::size_t CellOf(std::uint32_t index, std::uint32_t column) const {
    return std::size_t{index} * dim_ + column;
  }

  // Returns indexes of keys, table by table.
  std::vector<std::uint32_t> Choose(std::uint32_t block) {
    const std::vector<std::uint32_t> chosen = space_.Choose(block, random_);
    std::vector<std::uint32_t> indexes;
    for (std::size_t table = 0; table < tables_.size(); ++table) {
      std::ranges::copy_if(chosen, std::back_inserter(indexes),
                           [&](std::uint32_t index) { return index % tables_.size() == table; });
    }
    return indexes;
  }

  // A writer's parts have values, which add 1 to its column.
  std::vector<Client::Part> PartsOf(const std::vector<std::uint32_t>& indexes,
                                    const Writer* writer = nullptr) const {
    std::vector<Client::Part> parts(tables_.size());
    for (std::size_t i = 0; i < parts.size(); ++i) parts[i].table = tables_[i];
    for (const std::uint32_t index : indexes) {
      Client::Part& part = parts[index % parts.size()];
      part.keys.push_back(space_.keys()[index]);
      if (writer == nullptr) continue;
      part.values.resize(part.keys.size() * dim_);
      part.values[part.values.size() - dim_ + writer->column] = 1;
    }
    return parts;
  }

  bool ShareSlices(const Client& client) const {
    return tables_.size() > 1 && worker::Shape(*client.map().Find(tables_[0])).shares_slices();
  }

  void Connect(Reader& reader) {
    reader.client = &cluster_.AddClient();
    reader.must_see.resize(cells_.size());
    cluster_.AwaitOk(*reader.client, reader.client->node().connected());
  }

  // A session may end, by a timeout or a rollback; nothing else may fail.
  static bool Survives(Reader& reader, const Status& status) {
    Require(status.ok() || status.code() == Code::kAborted || status.code() == Code::kDataLoss,
            "a call failed: {}", MessageOf(status));
    reader.over = reader.over || !status.ok();
    return !reader.over;
  }

  template <typename Next>
  void Then(Reader& reader, const worker::OpPtr& op, Next next) {
    reader.waiting = op;
    reader.client->node().Then(*op, [&reader, next](const Status& status) {
      if (Survives(reader, status)) next();
    });
  }

  void Join(Writer& writer) {
    writer.worker = writer.client->node().Join({"group", options_.workers});
    Then(writer, writer.worker->joined(), [this, &writer] { Step(writer); });
  }

  Iteration IterationOf(const Writer& writer, std::uint32_t block) const {
    return options_.blocks == 1 ? writer.worker->iteration() : writer.ended[block];
  }

  void Step(Writer& writer) {
    if (writer.steps == options_.steps) {
      writer.finishing = true;
      Then(writer, writer.worker->Finish(), [&writer] { writer.over = true; });
      return;
    }
    const std::uint32_t block = writer.steps++ % options_.blocks;
    const std::vector<std::uint32_t> indexes = Choose(block);
    Pull(writer, &writer, block, indexes, [this, &writer, block, indexes] {
      // A push with the pull's keys names that pull.
      for (std::uint32_t i = random_.Below(3); i > 0; --i) {
        Push(writer, block, random_.OneIn(2) ? indexes : Choose(block));
      }
      for (const TableId table :
           std::span(tables_).first(options_.blocks > 1 ? tables_.size() : 1)) {
        if (!Survives(writer, space_.EndIteration(*writer.client, *writer.worker, table, block)))
          return;
      }
      ++writer.ended[block];
      if (options_.barriers && writer.steps % 7 == 0) return Barrier(writer);
      if (options_.comings_and_goings && writer.column == 0) {
        if (writer.steps == 3) JoinLate();
        if (writer.steps % 8 == 0) return Suspend(writer);
      }
      StepLater(writer);
    });
  }

  void StepLater(Writer& writer) {
    writer.client->Later(random_.UpTo(options_.pause_max), [this, &writer] { Step(writer); });
  }

  void JoinLate() {
    Writer& late = writers_.back();
    late.client->Later({}, [this, &late] {
      Join(late);
      GiveUpIfAlone(late);
    });
  }

  // If the others have all gone, it has founded a new group that will never start.
  void GiveUpIfAlone(Writer& late) {
    const GroupInfo* group = late.client->map().GroupOf(late.worker->id());
    if (group != nullptr && !group->started) {
      late.client->Kill();
    } else if (!late.worker->joined()->done) {
      late.client->Later(50ms, [this, &late] { GiveUpIfAlone(late); });
    }
  }

  void Suspend(Writer& writer) {
    writer.ever_suspended = true;
    Then(writer, writer.worker->Suspend(), [this, &writer] {
      writer.client->Later(random_.UpTo(20ms), [this, &writer] {
        Then(writer, writer.worker->Resume(), [this, &writer] { Step(writer); });
      });
    });
  }

  void Barrier(Writer& writer) {
    std::vector<std::size_t>& counts = writer.at_barrier.emplace_back();
    for (std::uint32_t index = 0; index < options_.keys; ++index) {
      counts.push_back(cells_[CellOf(index, writer.column)].issued.size());
    }
    Then(writer, writer.worker->Barrier(), [this, &writer] {
      const std::size_t barrier = writer.at_barrier.size() - 1;
      for (const Writer& other : writers_) {
        if (writer.client->map().Find(other.worker->id()) == nullptr) continue;
        Require(other.at_barrier.size() > barrier,
                "worker {} passed a barrier before worker {} came", writer.column, other.column);
        for (std::uint32_t index = 0; index < options_.keys; ++index) {
          std::size_t& must_see = writer.must_see[CellOf(index, other.column)];
          must_see = std::max(must_see, other.at_barrier[barrier][index]);
        }
      }
      Step(writer);
    });
  }

  void Push(Writer& writer, std::uint32_t block, const std::vector<std::uint32_t>& indexes) {
    std::vector<std::pair<std::size_t, std::size_t>> counts;
    for (const std::uint32_t index : indexes) {
      const std::size_t cell = CellOf(index, writer.column);
      cells_[cell].issued.push_back(IterationOf(writer, block));
      counts.emplace_back(cell, writer.must_see[cell] = cells_[cell].issued.size());
    }
    Client& client = *writer.client;
    const std::vector<Client::Part> parts = PartsOf(indexes, &writer);
    std::vector<worker::OpPtr> calls;
    if (ShareSlices(client) && !random_.OneIn(3)) {
      calls.push_back(client.PushMany(parts, writer.worker.get()));
    } else {
      for (const Client::Part& part : parts) {
        calls.push_back(client.Write(part.table, part.keys, part.values, writer.worker.get()));
      }
    }
    const auto op = std::make_shared<worker::Op>();
    client.node().Combine(op, std::move(calls));
    writer.client->node().Then(*op, [this, &writer, counts](const Status& status) {
      if (!status.ok()) {
        Survives(writer, status);
        return;
      }
      for (const auto& [cell, count] : counts)
        cells_[cell].at_least = std::max(cells_[cell].at_least, count);
    });
  }

  void Read() {
    if (Done()) return;
    const std::uint32_t block = random_.Below(options_.blocks);
    Pull(reader_, nullptr, block, Choose(block),
         [this] { reader_.client->Later(random_.UpTo(10ms), [this] { Read(); }); });
  }

  template <typename Next>
  void Pull(Reader& reader, Writer* as, std::uint32_t block,
            const std::vector<std::uint32_t>& indexes, Next next) {
    // P4 speaks of the workers in the map that the pull is made under.
    std::vector<const Writer*> awaited;
    for (const Writer& other : writers_) {
      if (as == nullptr || options_.mode != Mode::kBounded || indexes.empty()) break;
      if (other.worker != nullptr && reader.client->map().Find(other.worker->id()) != nullptr)
        awaited.push_back(&other);
    }
    const Iteration needed = as == nullptr ? 0 : IterationOf(*as, block) - options_.delay;
    worker::GroupWorker* const worker = as == nullptr ? nullptr : as->worker.get();
    std::vector<worker::ReadPtr> calls;
    if (ShareSlices(*reader.client) && !random_.OneIn(3)) {
      calls.push_back(reader.client->PullMany(PartsOf(indexes), worker));
    } else {
      for (const Client::Part& part : PartsOf(indexes)) {
        calls.push_back(reader.client->Pull(part.table, part.keys, worker));
      }
    }
    const auto op = std::make_shared<worker::Op>();
    reader.client->node().Combine(op, {calls.begin(), calls.end()});
    Then(reader, op, [this, &reader, indexes, awaited, needed, block, next, calls] {
      std::vector<float> rows;
      for (const worker::ReadPtr& call : calls) {
        rows.insert(rows.end(), call->rows.begin(), call->rows.end());
      }
      for (std::size_t i = 0; i < rows.size(); ++i) {
        const std::size_t cell = CellOf(indexes[i / dim_], i % dim_);
        Check(cell, rows[i], reader.must_see[cell], "what this client has pushed or seen");
        reader.must_see[cell] = static_cast<std::size_t>(rows[i]);
        cells_[cell].at_least = std::max(cells_[cell].at_least, reader.must_see[cell]);
      }
      for (const Writer* other : awaited) {
        if (!other->ever_suspended) CheckDelay(reader, *other, needed, block, indexes, rows);
      }
      next();
    });
  }

  void CheckDelay(const Reader& reader, const Writer& other, Iteration needed, std::uint32_t block,
                  const std::vector<std::uint32_t>& indexes, const std::vector<float>& rows) const {
    const GroupInfo* group = reader.client->map().GroupOf(other.worker->id());
    if (group == nullptr) return;
    const Iteration reached =
        std::max(IterationOf(other, block), group->Find(other.worker->id())->start);
    Require(other.finishing || reached >= needed,
            "a pull that needs iteration {} returned with worker {} at {}", needed, other.column,
            reached);
    for (std::size_t i = 0; i < indexes.size(); ++i) {
      const std::size_t cell = CellOf(indexes[i], other.column);
      const std::vector<Iteration>& issued = cells_[cell].issued;
      const auto due = std::lower_bound(issued.begin(), issued.end(), needed) - issued.begin();
      Check(cell, rows[i * dim_ + other.column], static_cast<std::size_t>(due), "the delay bound");
    }
  }

  void Check(std::size_t cell, float value, std::size_t least, std::string_view why) const {
    const Key key = space_.keys()[cell / dim_];
    const std::size_t most = cells_[cell].issued.size();
    Require(value >= static_cast<float>(least),
            "lost: key {} has {} pushes of worker {}, but {} needs {}", key, value, cell % dim_,
            why, least);
    Require(value <= static_cast<float>(most),
            "doubled: key {} has {} pushes of worker {}, who made {}", key, value, cell % dim_,
            most);
  }

  Cluster& cluster_;
  Random random_;
  const GroupOptions options_;
  const KeySpace space_;
  const std::uint32_t dim_;
  std::vector<TableId> tables_;
  std::vector<Cell> cells_;
  std::vector<Writer> writers_;
  Reader reader_;
};

}  // namespace

std::unique_ptr<Workload> CountPushes(Cluster& cluster, const GroupOptions& options) {
  return std::make_unique<CountPushesWorkload>(cluster, options);
}

}  // namespace cr::sim
