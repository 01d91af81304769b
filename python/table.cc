// Binds a table, the requests on one table, and their pending results.
#include "python/binding.h"
#include "python/settings.h"

namespace cr::python {
namespace {

template <typename Element>
using Array = nb::ndarray<Element, nb::c_contig, nb::device::cpu>;
using Keys = Array<const Key>;
using Values = Array<const float>;

template <typename Element>
std::span<Element> Span(const Array<Element>& array) {
  return {array.data(), array.size()};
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
          "push_range_lent",
          [](const Table& self, Key first, nb::handle array, const Worker* worker) {
            // A conversion would make a copy that `array` does not keep alive.
            const auto values = nb::cast<Values>(array, /*convert=*/false);
            const chainring::Lent lent{Span(values), Loans::Lend(array)};
            return Own([&] {
              return worker ? (*worker)->PushRangeLent(*self, first, lent)
                            : self->PushRangeLent(first, lent);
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

void BindReplicaPulls(nb::class_<Table>& table) {
  table
      .def(
          "replica_pull",
          [](const Table& self, const Keys& keys, const Array<float>& out, double max_age,
             Timeout timeout) {
            WithoutGil([&] { self->Pull(Span(keys), Span(out), AgeOf(max_age), Limit(timeout)); });
          },
          kArg, kArg, kArg, kOrNone)
      .def("replica_pull_async",
           [](const Table& self, const Keys& keys, double max_age) {
             return Own([&] { return self->PullAsync(Span(keys), AgeOf(max_age)); });
           })
      .def("replica_pull_range_async", [](const Table& self, Key begin, Key end, double max_age) {
        return Own([&] { return self->PullRangeAsync(begin, end, AgeOf(max_age)); });
      });
}

}  // namespace

void BindTable(nb::module_& module) {
  BindPending(module);
  nb::class_<Table> table(module, "Table");
  table.def("name", [](const Table& self) { return self->Name(); })
      .def("dim", [](const Table& self) { return self->Dim(); })
      .def("with_priority",
           [](const Table& self, int priority) {
             return Own([&] { return self->WithPriority(priority); });
           })
      .def("settings", [](const Table& self) { return DictOf(self->Settings()); })
      .def("configure",
           [](const Table& self, const nb::dict& settings) {
             chainring::TableChanges changes{.delay = DelayIn(settings),
                                             .retention = RetentionIn(settings)};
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
  BindReplicaPulls(table);
}

}  // namespace cr::python
