// chainring._native: the SDK call for call. The package around it checks and converts arguments,
// and _native.pyi describes it.
#include <pthread.h>

#include "python/binding.h"

namespace cr::python {
namespace {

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

}  // namespace
}  // namespace cr::python

NB_MODULE(_native, module) {
  using namespace cr::python;
  // What daemon threads hold at exit is left to the system.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(Translate);
  pthread_atfork(nullptr, nullptr, [] { ++forks; });
  module.attr("version") = CHAINRING_VERSION;
  BindTable(module);
  BindWorker(module);
  BindClient(module);
  BindManyTables(module);
  BindEmbeddings(module);
}
