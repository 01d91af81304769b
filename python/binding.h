#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <optional>
#include <string>

#include <chainring/chainring.h>

#include "python/interpreter.h"

// What the parts of chainring._native share. Every part includes all of nanobind's converters,
// since a type must be converted in one way throughout the module.
namespace cr::python {

using chainring::Key;
using chainring::Seconds;
using Client = Owned<chainring::Client>;
using Pending = Owned<chainring::Pending>;
using PendingRows = Owned<chainring::PendingRows>;
using Table = Owned<chainring::Table>;
using Worker = Owned<chainring::Worker>;
using Timeout = std::optional<double>;

// A call that takes None anywhere must list its arguments.
inline const auto kArg = nb::arg();
inline const auto kOrNone = nb::arg().none();

inline chainring::OptionalTimeout Limit(Timeout seconds) {
  return seconds ? std::optional(Seconds(*seconds)) : std::nullopt;
}

inline chainring::MaxAge AgeOf(double seconds) { return chainring::MaxAge(Seconds(seconds)); }

// Paths cross as bytes, since a file's name need not be UTF-8.
inline std::string PathOf(const nb::bytes& path) { return {path.c_str(), path.size()}; }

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

void BindTable(nb::module_& module);
void BindWorker(nb::module_& module);
void BindClient(nb::module_& module);
void BindManyTables(nb::module_& module);
void BindEmbeddings(nb::module_& module);

}  // namespace cr::python
