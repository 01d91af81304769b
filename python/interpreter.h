#pragma once

#include <cxxabi.h>
#include <nanobind/nanobind.h>
#include <unistd.h>

#include <exception>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include <chainring/error.h>

#include "worker/api/interruption.h"

// How the SDK lives inside an interpreter: beside its lock, its signals, its forks and its exit.
namespace cr::python {

namespace nb = nanobind;

// An interpreter that is exiting unwinds any other thread that asks for the GIL, which would abort
// the process at the first noexcept frame. Such a thread stays here instead, as it does from Python
// 3.14 on. `call` must own nothing whose destructor needs the GIL.
template <typename Call>
void StayIfExiting(Call call) {
  try {
    call();
  } catch (const abi::__forced_unwind&) {
    while (true) pause();
  }
}

// From any thread that lacks the GIL.
template <typename Call>
void WithGil(Call call) {
  StayIfExiting([&] {
    while (Py_IsInitialized() == 0) pause();
    const PyGILState_STATE state = PyGILState_Ensure();
    call();
    PyGILState_Release(state);
  });
}

// Releases the GIL, and has the SDK's waits run Python's signal handlers. One that raises ends the
// wait, and leaves its exception set.
class Released {
 public:
  Released() : outer_(std::exchange(current_, this)), thread_(PyEval_SaveThread()) {
    worker::interrupted = [] { return current_->Interrupted(); };
  }
  Released(const Released&) = delete;
  Released& operator=(const Released&) = delete;
  ~Released() {
    current_ = outer_;
    if (outer_ == nullptr) worker::interrupted = nullptr;
    StayIfExiting([&] { PyEval_RestoreThread(thread_); });
  }

 private:
  bool Interrupted() {
    if (!interrupted_) WithGil([&] { interrupted_ = PyErr_CheckSignals() != 0; });
    return interrupted_;
  }

  static inline thread_local Released* current_ = nullptr;
  Released* outer_;  // A handler or a callback may use the SDK.
  PyThreadState* thread_;
  bool interrupted_ = false;
};

// What a signal handler raised takes the place of the call's own outcome.
template <typename Call>
auto WithoutGil(Call call) {
  using Result = decltype(call());
  if constexpr (std::is_void_v<Result>) {
    std::exception_ptr failure;
    try {
      const Released released;
      call();
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
    if (PyErr_Occurred() != nullptr) throw nb::python_error();
    if (failure) std::rethrow_exception(failure);
  } else {
    std::optional<Result> result;
    WithoutGil([&] { result.emplace(call()); });
    return *std::move(result);
  }
}

// Goes up in the child at every fork.
inline int forks = 0;

// An object of the SDK that Python owns. A forked child can neither use nor destroy it, since it
// shares the parent's connections and lacks the threads that hold its locks.
template <typename Object>
class Owned {
 public:
  explicit Owned(Object object) : object_(std::make_unique<Object>(std::move(object))) {}
  Owned(Owned&&) noexcept = default;

  ~Owned() {
    if (object_ == nullptr) return;
    if (inherited() || Py_IsInitialized() == 0) {
      static_cast<void>(object_.release());
    } else if constexpr (!std::is_copy_constructible_v<Object>) {
      // A client or a worker, which waits for its writes and its callbacks.
      const nb::error_scope in_flight;
      {
        const Released released;
        object_.reset();
      }
      if (PyErr_Occurred() != nullptr) PyErr_WriteUnraisable(nullptr);
    }
  }

  bool inherited() const { return forks_ != forks; }

  Object& operator*() const {
    if (!inherited()) return *object_;
    throw chainring::Error(
        "this client was connected before the process forked, and belongs to the parent; call "
        "chainring.connect() in the child");
  }
  Object* operator->() const { return &**this; }

 private:
  std::unique_ptr<Object> object_;
  int forks_ = forks;
};

}  // namespace cr::python
