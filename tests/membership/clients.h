#pragma once

#include "tests/membership/stage.h"

namespace cr::membership {

inline pb::Request CreateTable(const TableSpec& spec) {
  pb::Request request;
  Encode(spec, *request.mutable_create_table()->mutable_spec());
  return request;
}

inline pb::Request CreateTable(const std::string& name, Mode mode = Mode::kEventual) {
  return CreateTable(TableSpec{.name = name, .updater = {"sgd"}, .mode = mode});
}

inline pb::Request DropTable(std::uint32_t table) {
  pb::Request request;
  request.mutable_drop_table()->set_table(table);
  return request;
}

inline pb::Request Barrier(std::uint64_t session, std::uint64_t number) {
  pb::Request request;
  request.mutable_barrier()->set_session(session);
  request.mutable_barrier()->set_number(number);
  return request;
}

// Session n belongs to client n.
class Clients : public Stage {
 protected:
  void SetUp() override {
    StartCluster(3);
    for (int i = 0; i < 6; ++i) AddClient();
  }

  Status Do(std::uint64_t client, const pb::Request& request) {
    return StatusOf(Call(clients[client], request));
  }
  Status Join(std::uint64_t session, const std::string& group, std::uint32_t size,
              std::optional<std::uint32_t> rank = {}) {
    pb::Request request;
    pb::Request::OpenSession& open = *request.mutable_open_session();
    open.set_session(session);
    open.set_label(fmt::format("host:{}", session));
    open.set_timeout_us(Duration(std::chrono::seconds(4)).count());
    open.set_group(group);
    open.set_size(size);
    if (rank) open.set_rank(*rank);
    clients[session].sessions[session];
    return Do(session, request);
  }
  Status Open(std::uint64_t session) { return Join(session, "", 0); }
  void StartJob(std::uint32_t size) {
    for (std::uint64_t session = 1; session <= size; ++session) {
      ASSERT_EQ(Join(session, "job", size), Ok());
    }
  }
  Status End(std::uint64_t session) {
    pb::Request request;
    request.mutable_close_session()->set_session(session);
    return Do(session, request);
  }
  Status Use(std::uint64_t session, std::uint32_t table) {
    pb::Request request;
    request.mutable_use_table()->set_session(session);
    request.mutable_use_table()->set_table(table);
    return Do(session, request);
  }
  Status Suspend(std::uint64_t session, bool suspended, Iteration iteration = 0) {
    pb::Request request;
    request.mutable_suspend()->set_session(session);
    request.mutable_suspend()->set_suspended(suspended);
    request.mutable_suspend()->set_iteration(iteration);
    return Do(session, request);
  }

  // Gives it the id that it would have if it were sent now.
  pb::Request Numbered(pb::Request request) {
    request.set_id(NextId());
    return request;
  }
  // Every server loses what it had not synced, so the cluster rolls back.
  void CutPower() {
    for (std::size_t number = 1; number <= servers.size(); ++number) {
      Restart(number);
      server(number).holding = Holding{.complete = true, .lossless = false};
    }
    Run(std::chrono::seconds(1));
    ASSERT_NE(map().root.rollback.version, MapVersion{});
  }
  // Starts a manager that has lost its folder.
  void Recover() {
    disk.records.clear();
    config.recover = true;
    for (StageClient& client : clients) client.silent = true;
    Start();
    Run(std::chrono::seconds(1));
    for (StageClient& client : clients) client.silent = false;
    Settle();
  }

  bool Listed(std::uint64_t session) const { return map().Find(SessionId{session}) != nullptr; }
  const GroupInfo& job() const { return map().groups.begin()->second; }
  const WorkerInfo& worker(std::uint64_t session) const { return *job().Find(SessionId{session}); }
};

}  // namespace cr::membership
