#include "tests/fuzz/traffic.h"

#include <algorithm>

#include "core/proto/manager.pb.h"

namespace cr::testing {
namespace {

using namespace std::chrono_literals;

constexpr Key kKeys = 48;
constexpr std::uint32_t kDimUsedMax = 64;

const std::vector<TableSpec>& Specs() {
  static const std::vector<TableSpec> specs{
      {.name = "narrow"},
      {.name = "wide",
       .dim = 3,
       .updater = {"adam"},
       .initializer = {InitializerKind::kNormal, 0, 1},
       .mode = Mode::kBounded,
       .delay = 1,
       .attributes = {{"note", "text"}}},
      {.name = "dense", .dim = 2, .dense_size = kKeys, .updater = {"sgd", {{"momentum", 0.5}}}},
      {.name = "recent",
       .updater = {"ftrl"},
       .retention = {.admit_after = 2, .ttl = 200ms, .sketch_bytes = kKiB}},
      {.name = "few", .dim = 4, .updater = {"rowwise_adagrad"}, .retention = {.max_rows = 8}},
      {.name = "lossy",
       .dim = 8,
       .filters = {true, true, true, Precision::kInt8, Precision::kFp16, 0.5, 0.5}},
      {.name = "lockstep", .dense_size = kKeys, .mode = Mode::kSequential},
      {.name = "sparse lockstep",
       .dim = 2,
       .updater = {"proximal"},
       .mode = Mode::kSequential,
       .filters = {.keys = true, .zeros = true}},
  };
  return specs;
}

// Few distinct lists, so that filters meet them again.
std::vector<Key> SomeKeys(Choices& input) {
  std::vector<Key> keys(input.Pick<std::size_t>({1, 3, 16}));
  const Key first = 8 * input.Below(3);
  const Key stride = input.Between(1, 2);
  for (std::size_t i = 0; i < keys.size(); ++i) keys[i] = first + i * stride;
  return keys;
}

std::vector<float> Values(std::size_t count) {
  std::vector<float> values(count);
  for (std::size_t i = 0; i < count; i += 3) values[i] = static_cast<float>(i % 5 + 1);
  return values;
}

// Reads all that the SDK would, for the sanitizer to judge.
void Look(sim::Client& client, const worker::ReadPtr& op) {
  client.node().Then(*op, [op](const Status& status) {
    if (!status.ok() || op->page_rows == 0) return;
    const worker::Page page = op->AsPage();
    CR_CHECK(page.keys().size_bytes() + page.values().size_bytes() + page.erased().size() <=
             page.bytes.size());
  });
}

bool LargeSketch(const pb::TableSpec& spec) { return spec.sketch_bytes() > 16 * kMiB; }

}  // namespace

bool RequestsLargeSketch(std::string_view request) {
  pb::Request parsed;
  return parsed.ParseFromString(std::string(request)) && LargeSketch(parsed.create_table().spec());
}

bool ListsLargeSketch(std::string_view update) {
  pb::MapUpdate parsed;
  return parsed.ParseFromString(std::string(update)) &&
         std::any_of(parsed.tables().begin(), parsed.tables().end(),
                     [](const auto& table) { return LargeSketch(table.spec()); });
}

Traffic::Traffic(sim::World& world, std::uint64_t seed) : world_(world) {
  for (std::uint64_t i = 0; i < 2; ++i) {
    users_.emplace_back(world, worker::NodeOptions{.managers = {std::string(sim::kManagerAddress)},
                                                   .label = "user",
                                                   .seed = 2 * seed + i,
                                                   .session_timeout = 1s,
                                                   .slice_bytes_max = 256});
  }
}

void Traffic::Await(User& user, const worker::OpPtr& op) {
  user.client.node();
  CR_CHECK(world_.RunUntil([&] { return op->done; }, 60s) && op->status.ok());
}

void Traffic::Prepare() {
  User& first = users_[0];
  for (User& user : users_) Await(user, user.client.node().connected());
  std::vector<worker::OpPtr> ops;
  for (User& user : users_) {
    user.worker = user.client.node().Join({"group", 2});
    ops.push_back(user.worker->joined());
  }
  for (const TableSpec& spec : Specs()) {
    ops.push_back(first.client.node().manager().CreateTable(spec));
  }
  for (const worker::OpPtr& op : std::exchange(ops, {})) Await(first, op);

  const std::vector<Key> keys{0, 1, 2, 9, 20, 21, kKeys - 1};
  for (const auto& [id, table] : first.client.map().tables) {
    ops.push_back(first.client.Write(id, keys, Values(keys.size() * table.spec.dim), nullptr,
                                     WriteKind::kSet));
    if (Raw(id) % 2 == 1) ops.push_back(first.client.node().manager().BeginExport(id, 1));
  }
  pb::Request request;
  pb::Request::OfferInputs& offer = *request.mutable_offer_inputs();
  offer.set_session(Raw(first.worker->id()));
  offer.set_table(Raw(first.client.map().TableNamed("narrow")));
  offer.add_inputs()->set_name("input");
  offer.mutable_inputs(0)->set_chunks(2);
  ops.push_back(first.client.node().manager().Ask(request));
  for (const worker::OpPtr& op : ops) Await(first, op);
}

void Traffic::Call(Choices input) {
  User& user = input.Among(users_);
  const ClusterMap& map = user.client.map();
  if (!user.client.node().connected()->done || map.tables.empty()) return;
  if (user.last != nullptr && !user.last->done) user.client.node().Explain(*user.last);
  const auto& [table, info] = input.Among(map.tables);
  if (info.spec.dim > kDimUsedMax) return;
  const auto call =
      input.Pick({&Traffic::Write, &Traffic::Write, &Traffic::Read, &Traffic::Read, &Traffic::Work,
                  &Traffic::Work, &Traffic::Schedule, &Traffic::Administer});
  try {
    (this->*call)(user, table, input);
  } catch (const sim::Violation&) {
    return;  // The client has refused the call, whose keys no longer suit the table.
  }
}

void Traffic::Write(User& user, TableId table, Choices& input) {
  const TableSpec& spec = *user.client.map().Find(table);
  const std::vector<Key> keys = SomeKeys(input);
  const auto kind = input.Pick({WriteKind::kUpdate, WriteKind::kUpdate, WriteKind::kSet,
                                WriteKind::kErase, WriteKind::kLoad});
  if (kind != WriteKind::kLoad) {
    const std::size_t floats = kind == WriteKind::kErase ? 0 : keys.size() * spec.dim;
    user.last = user.client.Write(table, keys, Values(floats), nullptr, kind);
    return;
  }
  worker::ClientNode& node = user.client.node();
  const auto width = static_cast<std::uint32_t>(spec.dim * input.Between(1, 3) + input.Below(2));
  Result<worker::WriteBatch> batch =
      CutLoad(worker::Shape(spec), *node.layout(), keys, Values(keys.size() * width), width);
  if (batch.ok()) user.last = node.Write(table, *std::move(batch));
}

void Traffic::Read(User& user, TableId table, Choices& input) {
  worker::ClientNode& node = user.client.node();
  const ArcId arc{static_cast<std::uint32_t>(input.Below(node.map().chains.size()))};
  const std::size_t how = input.Below(8);
  worker::ReadPtr op;
  if (how < 3) {
    op = user.client.Pull(table, SomeKeys(input));
  } else if (how < 5) {
    op = node.ScanPage(table, arc, kAllKeys, 8,
                       input.Yes() ? node.map().Find(table)->exports.last : 0);
  } else if (how < 7) {
    const bool more = user.page != nullptr && user.page->done && user.page->page_rows > 0;
    op = user.page = node.CapturePage({}, 1, more ? user.page->capture_page + 1 : 0);
  } else {
    op = node.Verify(arc);
  }
  Look(user.client, op);
  user.last = op;
}

void Traffic::Work(User& user, TableId table, Choices& input) {
  worker::ClientNode& node = user.client.node();
  if (user.worker == nullptr || !user.worker->ended().ok()) {
    user.worker = node.Join({"group", 2});
    user.last = user.worker->joined();
    return;
  }
  const std::size_t how = input.Below(16);
  if (how == 0) user.last = user.worker->Finish();
  if (how == 1) user.last = user.worker->Suspend();
  if (how == 2) user.last = user.worker->Resume();
  if (how < 3) return;
  // The rest is for the whole group, or it would soon be waiting.
  const std::vector<Key> keys = SomeKeys(input);
  for (User& each : users_) {
    const TableSpec* spec = each.client.map().Find(table);
    if (each.worker == nullptr || spec == nullptr || spec->dim > kDimUsedMax) continue;
    each.last = each.client.Pull(table, keys, each.worker.get());
    each.client.Write(table, keys, Values(keys.size() * spec->dim), each.worker.get());
    if (how < 6) {
      each.worker->NextIteration(table, {keys.front(), keys.back()}).IgnoreError();
    } else if (how < 15) {
      each.worker->NextIteration().IgnoreError();
    }
    if (how > 13) each.last = each.worker->Barrier();
  }
}

void Traffic::Schedule(User& user, TableId table, Choices& input) {
  if (user.worker == nullptr) return;
  const auto& inputs = user.client.map().inputs;
  std::uint64_t known = 0;
  if (!inputs.empty() && !input.OneIn(4)) {
    const auto& [id, info] = input.Among(inputs);
    known = Raw(id);
    table = info.table;
  }
  const auto mine = [&](auto* kind) {
    kind->set_session(Raw(user.worker->id()));
    kind->set_table(Raw(table));
    return kind;
  };
  pb::Request request;
  const std::size_t how = input.Below(6);
  if (how == 0 || known == 0) {
    pb::Request::OfferInputs::Input& offered = *mine(request.mutable_offer_inputs())->add_inputs();
    offered.set_name(std::to_string(input.Below(3)));
    offered.set_chunks(2);
  } else if (how == 1) {
    mine(request.mutable_forget_inputs())->add_inputs(known);
  } else if (how < 4) {
    mine(request.mutable_take_chunk());
  } else {
    mine(request.mutable_finish_chunk())->set_input(known);
    request.mutable_finish_chunk()->set_index(how - 4);
  }
  user.last = user.client.node().manager().Ask(request);
}

void Traffic::Administer(User& user, TableId table, Choices& input) {
  worker::ClientNode& node = user.client.node();
  worker::ManagerLink& manager = node.manager();
  const ClusterMap& map = node.map();
  const std::size_t how = input.Below(12);
  if (how < 3) {
    TableSpec spec = input.Among(Specs());
    spec.name += std::to_string(Raw(map.version));
    if (how > 0) spec.staged_by = node.plain().id();
    user.last = manager.CreateTable(spec);
  } else if (how == 3) {
    std::vector<InputInfo> inputs;
    for (const auto& [id, staged] : map.tables) {
      if (staged.spec.staged()) inputs.push_back({id, "group", "restored", 3, 2, {{1}}});
    }
    user.last = manager.PublishTables(node.plain().id(), inputs);
  } else if (how == 4) {
    user.last = manager.ConfigureTable(table, {.lr = 0.5, .attributes = {{"note", ""}}});
  } else if (how == 5) {
    user.last = manager.ConfigureTable(table, {.mode = Mode::kBounded, .delay = 2});
  } else if (how < 8) {
    user.last = manager.BeginExport(table, input.OneIn(4) ? 0 : map.Find(table)->exports.last + 1);
  } else if (how == 8) {
    user.last = manager.DropTable(table);
  } else if (how == 9) {
    user.last = manager.GetReport();
  } else if (how == 10) {
    user.last = manager.Drain(ServerId{static_cast<std::uint32_t>(input.Between(1, 4))});
  } else {
    user.last = manager.Revive({.empty = input.Yes()});
  }
}

}  // namespace cr::testing
