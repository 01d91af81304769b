// Binds a member of a worker group, and the jobs that it takes part in.
#include <chainring/job.h>

#include "python/binding.h"

namespace cr::python {
namespace {

using Job = Owned<chainring::Job>;

nb::bytes BytesOf(const std::string& value) { return nb::bytes(value.data(), value.size()); }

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

}  // namespace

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
      .def(
          "broadcast",
          [](const Worker& self, const nb::bytes& value, std::uint32_t root, Timeout timeout) {
            const std::string own(value.c_str(), value.size());
            return BytesOf(WithoutGil([&] { return self->Broadcast(own, root, Limit(timeout)); }));
          },
          kArg, kArg, kOrNone)
      .def(
          "gather",
          [](const Worker& self, const nb::bytes& value, Timeout timeout) {
            const std::string own(value.c_str(), value.size());
            nb::list values;
            for (const auto& each : WithoutGil([&] { return self->Gather(own, Limit(timeout)); })) {
              values.append(each ? nb::object(BytesOf(*each)) : nb::none());
            }
            return values;
          },
          kArg, kOrNone)
      .def("suspend", Waiting(&chainring::Worker::Suspend), kOrNone)
      .def("resume", Waiting(&chainring::Worker::Resume), kOrNone)
      .def("finish", Waiting(&chainring::Worker::Finish), kOrNone)
      .def("abandon", Waiting(&chainring::Worker::Abandon), kOrNone);
  BindJob(module);
}

}  // namespace cr::python
