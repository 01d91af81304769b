// Binds a client, with its calls for backup and administration.
#include "cli/transfer/import_source.h"
#include "python/binding.h"
#include "python/settings.h"
#include "worker/api/closing.h"
#include "worker/api/process_exit.h"
#include "worker/backup/formats/messages.h"
#include "worker/backup/import.h"

namespace cr::python {
namespace {

Client Connect(const std::string& manager, const nb::dict& settings) {
  chainring::ConnectOptions options{.interrupted = SignalHandlerRaised};
  ReadSeconds(settings, "timeout", options.timeout);
  ReadEnum(settings, "transport", options.transport);
  Read(settings, "secret_file", options.secret_file);
  ReadSeconds(settings, "session_timeout", options.session_timeout);
  Read(settings, "filter_cache_bytes", options.filter_cache_bytes);
  Read(settings, "residual_bytes", options.residual_bytes);
  Read(settings, "tls_ca_file", options.tls_ca_file);
  Read(settings, "plaintext", options.plaintext);
  Read(settings, "insecure", options.insecure);
  Read(settings, "zone", options.zone);
  return Own([&] { return chainring::Connect(manager, options); });
}

nb::tuple TupleOf(const chainring::SnapshotInfo& info) {
  return nb::make_tuple(info.tables, info.began, info.bytes);
}

// As Client::ImportTable, but with the reader of the `import` command, which takes any text.
nb::tuple ImportTable(const Client& self, const std::string& name, const nb::bytes& file,
                      bool merge, const std::string& encoding) {
  const std::string path = PathOf(file);
  const chainring::ImportResult done = WithoutGil([&] {
    chainring::Client& client = *self;
    backup::RequireValid(CheckName("table", name));
    const backup::Task task{.interrupted = SignalHandlerRaised};
    const cli::ImportSource source(path, task.interrupted, encoding);
    return backup::Import(task, source).Into(client, name, merge);
  });
  return nb::make_tuple(done.created, done.rows, done.deleted, done.removed);
}

void BindBackup(nb::class_<Client>& client) {
  client
      .def("snapshot",
           [](const Client& self, const nb::bytes& folder) {
             const std::string path = PathOf(folder);
             return TupleOf(WithoutGil([&] { return self->Snapshot(path); }));
           })
      .def("restore",
           [](const Client& self, const nb::bytes& folder, const nb::dict& settings) {
             const std::string path = PathOf(folder);
             chainring::RestoreOptions options;
             Read(settings, "tables", options.tables);
             Read(settings, "new_name", options.new_name);
             Read(settings, "replace", options.replace);
             return TupleOf(WithoutGil([&] { return self->Restore(path, options); }));
           })
      .def("import_table", &ImportTable);
}

nb::tuple Verify(const Client& self) {
  const chainring::Verification found = WithoutGil([&] { return self->Verify(); });
  nb::list differences;
  for (const auto& [arc, copies] : found.differences) {
    nb::list listed;
    for (const auto& [server, index, digest] : copies) {
      listed.append(nb::make_tuple(server, index, digest));
    }
    differences.append(nb::make_tuple(arc, listed));
  }
  return nb::make_tuple(found.arcs, found.copies, differences);
}

void BindAdministration(nb::class_<Client>& client) {
  client
      .def("status",
           [](const Client& self) { return WithoutGil([&] { return self->Status().json; }); })
      .def("drain",
           [](const Client& self, const nb::dict& settings) {
             std::uint32_t server = 0;
             Read(settings, "server", server);
             WithoutGil([&] { self->Drain(server); });
           })
      .def("verify", &Verify)
      .def("revive",
           [](const Client& self, const nb::dict& settings) {
             chainring::ReviveOptions options;
             Read(settings, "arcs", options.arcs);
             Read(settings, "empty", options.empty);
             Read(settings, "from_server", options.from_server);
             Read(settings, "discard", options.discard);
             return WithoutGil([&] { return self->Revive(options); });
           })
      .def("acknowledge",
           [](const Client& self) { return WithoutGil([&] { return self->Acknowledge(); }); });
}

}  // namespace

void BindClient(nb::module_& module) {
  nb::class_<Client> client(module, "Client");
  client.def("inherited", &Client::inherited)
      .def("table",
           [](const Client& self, const std::string& name, const nb::dict& settings) {
             const chainring::TableOptions options = TableOptionsIn(settings);
             return Own([&] { return self->Table(name, options); });
           })
      .def("open_table",
           [](const Client& self, const std::string& name) {
             return Own([&] { return self->OpenTable(name); });
           })
      .def("drop_table",
           [](const Client& self, const std::string& name) {
             WithoutGil([&] { self->DropTable(name); });
           })
      .def("rename_table",
           [](const Client& self, const std::string& name, const std::string& new_name,
              bool replace) { WithoutGil([&] { self->RenameTable(name, new_name, replace); }); })
      .def("tables",
           [](const Client& self) {
             nb::list tables;
             for (const auto& table : WithoutGil([&] { return self->Tables(); })) {
               tables.append(DictOf(table));
             }
             return tables;
           })
      .def(
          "join",
          [](const Client& self, const std::string& group, const nb::dict& settings,
             Timeout timeout) {
            chainring::JoinOptions options{.timeout = Limit(timeout)};
            Read(settings, "size", options.size);
            Read(settings, "rank", options.rank);
            return Own([&] { return self->Join(group, options); });
          },
          kArg, kArg, kOrNone)
      .def("traffic",
           [](const Client& self) {
             const chainring::Traffic traffic = self->Traffic();
             return nb::make_tuple(traffic.bytes_sent, traffic.bytes_received);
           })
      .def("flush", Waiting(&chainring::Client::Flush), kOrNone)
      .def("close", Waiting(&chainring::Client::Close), kOrNone)
      .def("abandon", Waiting(&chainring::Client::Abandon), kOrNone)
      .def("release", [](const Client& self) {
        WithoutGil([&] {
          ReleaseClient(chainring::internal::Access::Of(*self),
                        chainring::internal::Ending::kFinish, {});
        });
      });
  BindBackup(client);
  BindAdministration(client);
  module.def("loss_reported", &chainring::internal::LossReported);
  module.def("report_loss", [](const std::string& cause) {
    chainring::internal::ReportLoss(absl::FailedPreconditionError(cause));
  });
  module.def("connect", &Connect);
}

}  // namespace cr::python
