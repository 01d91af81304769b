#pragma once

#include <cxxabi.h>
#include <nanobind/nanobind.h>
#include <unistd.h>

#include <atomic>
#include <exception>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include <chainring/error.h>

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

// Every client's ConnectOptions::interrupted. It runs Python's signal handlers. A handler that
// raises leaves its exception set on this thread, which keeps the answer true until the call ends.
inline bool SignalHandlerRaised() {
  // The SDK also waits on threads of its own, and in exit handlers after the interpreter has gone.
  if (Py_IsInitialized() == 0 || PyGILState_GetThisThreadState() == nullptr) return false;
  bool raised = false;
  WithGil([&] { raised = PyErr_Occurred() != nullptr || PyErr_CheckSignals() != 0; });
  return raised;
}

// Releases the GIL for its lifetime.
class Released {
 public:
  Released() : thread_(PyEval_SaveThread()) {}
  Released(const Released&) = delete;
  Released& operator=(const Released&) = delete;
  ~Released() {
    StayIfExiting([&] { PyEval_RestoreThread(thread_); });
  }

 private:
  PyThreadState* thread_;
};

// Keeps Python objects alive while the SDK reads their memory. The SDK ends a loan on any thread
// and under its own lock, where waiting for the GIL could deadlock. So an ended loan only joins a
// list, which has no lock for a fork to inherit, and a later call drops the object.
class Loans {
 public:
  // The caller holds the GIL.
  static std::shared_ptr<const void> Lend(nb::handle object) {
    auto* const loan = new Loan{object.ptr(), nullptr};
    object.inc_ref();
    return std::shared_ptr<Loan>(loan, [](Loan* ended) {
      ended->next = ended_.load();
      while (!ended_.compare_exchange_weak(ended->next, ended)) {
      }
    });
  }

  // The caller holds the GIL.
  static void DropEnded() {
    if (ended_.load(std::memory_order_relaxed) == nullptr) return;
    const nb::error_scope in_flight;
    for (Loan* loan = ended_.exchange(nullptr); loan != nullptr;) {
      // An object's destructor may release the GIL, as that of a tensor does.
      StayIfExiting([&] { Py_DECREF(loan->object); });
      delete std::exchange(loan, loan->next);
    }
  }

 private:
  struct Loan {
    PyObject* object;
    Loan* next;
  };

  static inline std::atomic<Loan*> ended_ = nullptr;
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
    Loans::DropEnded();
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
      Loans::DropEnded();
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
