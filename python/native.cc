// chainring._native: the SDK call for call. The package around it checks and converts arguments,
// and _native.pyi describes it.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <pthread.h>

#include <chainring/chainring.h>
#include <chainring/job.h>

#include "cli/transfer/import_source.h"
#include "python/interpreter.h"
#include "worker/api/closing.h"
#include "worker/api/process_exit.h"
#include "worker/backup/formats/messages.h"
#include "worker/backup/import.h"

namespace cr::python {
namespace {

using chainring::Delay;
using chainring::Key;
using chainring::Seconds;
using Client = Owned<chainring::Client>;
using Job = Owned<chainring::Job>;
using Pending = Owned<chainring::Pending>;
using PendingRows = Owned<chainring::PendingRows>;
using Table = Owned<chainring::Table>;
using Worker = Owned<chainring::Worker>;

template <typename Element>
using Array = nb::ndarray<Element, nb::c_contig, nb::device::cpu>;
using Keys = Array<const Key>;
using Values = Array<const float>;
using Timeout = std::optional<double>;

// A call that takes None anywhere must list its arguments.
const auto kArg = nb::arg();
const auto kOrNone = nb::arg().none();

template <typename Element>
std::span<Element> Span(const Array<Element>& array) {
  return {array.data(), array.size()};
}

chainring::OptionalTimeout Limit(Timeout seconds) {
  return seconds ? std::optional(Seconds(*seconds)) : std::nullopt;
}

// Paths cross as bytes, since a file's name need not be UTF-8.
std::string PathOf(const nb::bytes& path) { return {path.c_str(), path.size()}; }

void Translate(const std::exception_ptr& failure, void* /*payload*/) {
  const auto raise = [](const char* name, const std::exception& error) {
    const std::string_view text = error.what();
    const nb::object message = nb::steal(
        PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "replace"));
    // The package has imported it, and an interpreter that is exiting can import no more.
    static const nb::handle errors = nb::module_::import_("chainring._errors").release();
    PyErr_SetObject(errors.attr(name).ptr(), message.ptr());
  };
  try {
    std::rethrow_exception(failure);
  } catch (const chainring::SettingsMismatch& error) {
    raise("SettingsMismatch", error);
  } catch (const chainring::InvalidArgument& error) {
    raise("InvalidArgument", error);
  } catch (const chainring::NotFound& error) {
    raise("NotFound", error);
  } catch (const chainring::Timeout& error) {
    raise("Timeout", error);
  } catch (const chainring::ConnectionError& error) {
    raise("ConnectionError", error);
  } catch (const chainring::ResourceExhausted& error) {
    raise("ResourceExhausted", error);
  } catch (const chainring::Overflow& error) {
    raise("Overflow", error);
  } catch (const chainring::SessionEnded& error) {
    raise("SessionEnded", error);
  } catch (const chainring::Error& error) {
    raise("Error", error);
  }
}

// Settings cross as dictionaries. One that is absent or None leaves its field alone.
template <typename Field>
bool Read(const nb::dict& settings, const char* name, Field& field) {
  if (!settings.contains(name)) return false;
  const nb::object value = settings[name];
  if (value.is_none()) return false;
  if (nb::try_cast(value, field)) return true;
  throw chainring::InvalidArgument(std::string(name) + " cannot be " + nb::repr(value).c_str());
}

template <typename Enum>
bool ReadEnum(const nb::dict& settings, const char* name, Enum& field) {
  int number = 0;
  if (!Read(settings, name, number)) return false;
  field = static_cast<Enum>(number);
  return true;
}

void ReadSeconds(const nb::dict& settings, const char* name, Seconds& field) {
  if (double seconds = 0; Read(settings, name, seconds)) field = Seconds(seconds);
}

std::optional<Delay> DelayIn(const nb::dict& settings) {
  Delay delay = 0;
  Read(settings, "delay", delay.iterations);
  return ReadEnum(settings, "mode", delay.mode) ? std::optional(delay) : std::nullopt;
}

chainring::TableOptions TableOptionsIn(const nb::dict& settings) {
  chainring::TableOptions options{.delay = DelayIn(settings)};
  Read(settings, "dim", options.dim);
  Read(settings, "dense_size", options.dense_size);
  Read(settings, "seed", options.seed);
  Read(settings, "attributes", options.attributes);
  if (chainring::Updater updater; Read(settings, "updater", updater.name)) {
    Read(settings, "updater_settings", updater.settings);
    options.updater = updater;
  }
  if (chainring::Initializer initializer; ReadEnum(settings, "initializer", initializer.kind)) {
    Read(settings, "initializer_a", initializer.a);
    Read(settings, "initializer_b", initializer.b);
    options.initializer = initializer;
  }
  if (std::string text; Read(settings, "filters", text)) {
    options.filters = chainring::ParseFilters(text);
  }
  if (chainring::Retention retention; Read(settings, "admit_after", retention.admit_after)) {
    ReadSeconds(settings, "ttl", retention.ttl);
    Read(settings, "max_rows", retention.max_rows);
    Read(settings, "sketch_bytes", retention.sketch_bytes);
    options.retention = retention;
  }
  return options;
}

nb::dict DictOf(const chainring::TableSettings& table) {
  nb::dict settings;
  settings["name"] = table.name;
  settings["dim"] = table.dim;
  settings["dense_size"] = table.dense_size;
  settings["updater"] = table.updater.name;
  settings["updater_settings"] = table.updater.settings;
  settings["initializer"] = static_cast<int>(table.initializer.kind);
  settings["initializer_a"] = table.initializer.a;
  settings["initializer_b"] = table.initializer.b;
  settings["seed"] = table.seed;
  settings["mode"] = static_cast<int>(table.delay.mode);
  settings["delay"] = table.delay.iterations;
  settings["attributes"] = table.attributes;
  settings["filters"] = chainring::FormatFilters(table.filters);
  settings["admit_after"] = table.retention.admit_after;
  settings["ttl"] = table.retention.ttl.count();
  settings["max_rows"] = table.retention.max_rows;
  settings["sketch_bytes"] = table.retention.sketch_bytes;
  return settings;
}

// Runs `call` without the GIL, and gives its result to Python.
template <typename Call>
auto Own(Call call) {
  return Owned(WithoutGil(call));
}

// For the methods that take only a timeout.
template <typename Object>
auto Waiting(void (Object::*method)(chainring::OptionalTimeout)) {
  return [method](const Owned<Object>& self, Timeout timeout) {
    WithoutGil([&] { ((*self).*method)(Limit(timeout)); });
  };
}

// `callback` takes no arguments; it asks the operation for its outcome.
template <typename Operation>
void Then(const Owned<Operation>& self, nb::handle callback) {
  const Operation& operation = *self;
  PyObject* const owned = callback.inc_ref().ptr();
  WithoutGil([&] {
    operation.Then([owned](auto&&...) {
      WithGil([&] {
        PyObject* const result = PyObject_CallNoArgs(owned);
        if (result == nullptr) PyErr_WriteUnraisable(owned);
        Py_XDECREF(result);
        Py_DECREF(owned);
      });
    });
  });
}

// `visit` gets the bytes of the keys and of the rows, which are valid during the call.
void Scan(const Table& self, std::optional<Key> begin, Key end, nb::handle visit, Timeout timeout) {
  const auto visitor = [&](std::span<const Key> keys, std::span<const float> rows) {
    const auto view = [](auto span) {
      return PyMemoryView_FromMemory(const_cast<char*>(reinterpret_cast<const char*>(span.data())),
                                     static_cast<Py_ssize_t>(span.size_bytes()), PyBUF_READ);
    };
    bool more = false;
    WithGil([&] {
      PyObject* const result = PyObject_CallFunction(visit.ptr(), "NN", view(keys), view(rows));
      more = result == Py_True;
      Py_XDECREF(result);
    });
    return more;
  };
  WithoutGil([&] {
    begin ? self->Scan(*begin, end, visitor, Limit(timeout)) : self->Scan(visitor, Limit(timeout));
  });
}

void BindPending(nb::module_& module) {
  nb::class_<Pending>(module, "Pending")
      .def(
          "wait",
          [](const Pending& self, Timeout timeout) {
            WithoutGil([&] { self->Wait(Limit(timeout)); });
          },
          kOrNone)
      .def("done", [](const Pending& self) { return self->Done(); })
      .def("then", &Then<chainring::Pending>);

  nb::class_<PendingRows>(module, "PendingRows")
      .def(
          "wait",
          [](const PendingRows& self, std::size_t dim, Timeout timeout) {
            const auto rows = WithoutGil([&] { return (*self).Wait(Limit(timeout)); });
            // The SDK is done with them, so they are the caller's to change.
            return nb::ndarray<nb::numpy, float>(const_cast<float*>(rows.data()),
                                                 {rows.size() / dim, dim}, nb::find(self));
          },
          kArg, kOrNone)
      .def("done", [](const PendingRows& self) { return self->Done(); })
      .def("then", &Then<chainring::PendingRows>)
      .def("staleness", [](const PendingRows& self) { return self->Staleness(); });
}

// The calls that a worker may make for a table. They take the worker last, or None.
void BindRequests(nb::class_<Table>& table) {
  table
      .def(
          "push",
          [](const Table& self, const Keys& keys, const Values& values, const Worker* worker) {
            return Own([&] {
              return worker ? (*worker)->Push(*self, Span(keys), Span(values))
                            : self->Push(Span(keys), Span(values));
            });
          },
          kArg, kArg, kOrNone)
      .def(
          "push_range",
          [](const Table& self, Key first, const Values& values, const Worker* worker) {
            return Own([&] {
              return worker ? (*worker)->PushRange(*self, first, Span(values))
                            : self->PushRange(first, Span(values));
            });
          },
          kArg, kArg, kOrNone)
      .def(
          "pull",
          [](const Table& self, const Keys& keys, const Array<float>& out, Timeout timeout,
             const Worker* worker) {
            WithoutGil([&] {
              worker ? (*worker)->Pull(*self, Span(keys), Span(out), Limit(timeout))
                     : self->Pull(Span(keys), Span(out), Limit(timeout));
            });
          },
          kArg, kArg, kOrNone, kOrNone)
      .def(
          "pull_async",
          [](const Table& self, const Keys& keys, const Worker* worker) {
            return Own([&] {
              return worker ? (*worker)->PullAsync(*self, Span(keys)) : self->PullAsync(Span(keys));
            });
          },
          kArg, kOrNone)
      .def(
          "pull_range_async",
          [](const Table& self, Key begin, Key end, const Worker* worker) {
            return Own([&] {
              return worker ? (*worker)->PullRangeAsync(*self, begin, end)
                            : self->PullRangeAsync(begin, end);
            });
          },
          kArg, kArg, kOrNone)
      .def(
          "push_pull",
          [](const Table& self, const Keys& keys, const Values& values, const Worker* worker) {
            return Own([&] {
              return worker ? (*worker)->PushPull(*self, Span(keys), Span(values))
                            : self->PushPull(Span(keys), Span(values));
            });
          },
          kArg, kArg, kOrNone)
      .def(
          "push_pull_range",
          [](const Table& self, Key first, const Values& values, const Worker* worker) {
            return Own([&] {
              return worker ? (*worker)->PushPullRange(*self, first, Span(values))
                            : self->PushPullRange(first, Span(values));
            });
          },
          kArg, kArg, kOrNone);
}

void BindTable(nb::module_& module) {
  nb::class_<Table> table(module, "Table");
  table.def("name", [](const Table& self) { return self->Name(); })
      .def("dim", [](const Table& self) { return self->Dim(); })
      .def("settings", [](const Table& self) { return DictOf(self->Settings()); })
      .def("configure",
           [](const Table& self, const nb::dict& settings) {
             chainring::TableChanges changes{.delay = DelayIn(settings)};
             Read(settings, "lr", changes.lr);
             Read(settings, "attributes", changes.attributes);
             WithoutGil([&] { self->Configure(changes); });
           })
      .def("set",
           [](const Table& self, const Keys& keys, const Values& values) {
             return Own([&] { return self->Set(Span(keys), Span(values)); });
           })
      .def("set_range",
           [](const Table& self, Key first, const Values& values) {
             return Own([&] { return self->SetRange(first, Span(values)); });
           })
      .def("erase", [](const Table& self,
                       const Keys& keys) { return Own([&] { return self->Erase(Span(keys)); }); })
      .def("scan", &Scan, kOrNone, kArg, kArg, kOrNone)
      .def(
          "export",
          [](const Table& self, const nb::bytes& file, const std::optional<std::string>& since,
             bool token) {
            const std::string path = PathOf(file);
            return WithoutGil([&] { return self->Export(path, {since, token}).token; });
          },
          kArg, kOrNone, kArg)
      .def("stop_tracking", [](const Table& self) { WithoutGil([&] { self->StopTracking(); }); });
  BindRequests(table);
}

void BindWorker(nb::module_& module) {
  nb::class_<Worker>(module, "Worker")
      .def("rank", [](const Worker& self) { return self->Rank(); })
      .def("size", [](const Worker& self) { return self->Size(); })
      .def("iteration", [](const Worker& self) { return self->Iteration(); })
      .def("next_iteration", [](const Worker& self) { WithoutGil([&] { self->NextIteration(); }); })
      .def("next_range_iteration",
           [](const Worker& self, const Table& table, Key begin, Key end) {
             WithoutGil([&] { self->NextIteration(*table, begin, end); });
           })
      .def("flush", Waiting(&chainring::Worker::Flush), kOrNone)
      .def("barrier", Waiting(&chainring::Worker::Barrier), kOrNone)
      .def("suspend", Waiting(&chainring::Worker::Suspend), kOrNone)
      .def("resume", Waiting(&chainring::Worker::Resume), kOrNone)
      .def("finish", Waiting(&chainring::Worker::Finish), kOrNone)
      .def("abandon", Waiting(&chainring::Worker::Abandon), kOrNone);
}

void BindJob(nb::module_& module) {
  // An input and its number of chunks, or a chunk's input and its index.
  using Named = std::pair<std::string, std::uint64_t>;
  nb::class_<Job>(module, "Job")
      .def(
          "offer",
          [](const Job& self, const std::vector<Named>& given, Timeout timeout) {
            std::vector<chainring::Job::Input> inputs;
            inputs.reserve(given.size());
            for (const auto& [name, chunks] : given) inputs.push_back({name, chunks});
            WithoutGil([&] { self->Offer(inputs, Limit(timeout)); });
          },
          kArg, kOrNone)
      .def(
          "forget_all_but",
          [](const Job& self, const std::vector<std::string>& names, Timeout timeout) {
            WithoutGil([&] { self->ForgetAllBut(names, Limit(timeout)); });
          },
          kArg, kOrNone)
      .def(
          "take",
          [](const Job& self, Timeout timeout) {
            const auto chunk = WithoutGil([&] { return self->Take(Limit(timeout)); });
            return chunk ? std::optional(Named(chunk->input, chunk->index)) : std::nullopt;
          },
          kOrNone)
      .def(
          "done",
          [](const Job& self, const Named& chunk, Timeout timeout) {
            WithoutGil([&] { self->Done({chunk.first, chunk.second}, Limit(timeout)); });
          },
          kArg, kOrNone)
      .def("progress", [](const Job& self) {
        const chainring::Job::Progress progress = self->GetProgress();
        return nb::make_tuple(progress.total, progress.done);
      });
  module.def("job", [](const Worker& worker, const Table& table) {
    return Own([&] { return chainring::Job(*worker, *table); });
  });
}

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
  module.def("connect", &Connect);
}

}  // namespace
}  // namespace cr::python

NB_MODULE(_native, module) {
  using namespace cr::python;
  // What daemon threads hold at exit is left to the system.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(Translate);
  pthread_atfork(nullptr, nullptr, [] { ++forks; });
  module.attr("version") = CHAINRING_VERSION;
  BindPending(module);
  BindTable(module);
  BindWorker(module);
  BindJob(module);
  BindClient(module);
}
