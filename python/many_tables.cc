// Binds the calls on many tables. Unlike the other calls they check and convert their arguments
// here, since a loop in Python would cost more for each table than the request does.
#include <cstdint>
#include <span>
#include <vector>

#include "python/binding.h"

namespace cr::python {
namespace {

using chainring::InvalidArgument;

nb::object Checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

// The memory of contiguous arrays, which can neither move nor go while this object lives.
class Buffers {
 public:
  // A buffer may point into itself, so there must be room for all from the start.
  explicit Buffers(std::size_t count_max) { buffers_.reserve(count_max); }
  Buffers(const Buffers&) = delete;
  Buffers& operator=(const Buffers&) = delete;
  ~Buffers() {
    for (Py_buffer& buffer : buffers_) PyBuffer_Release(&buffer);
  }

  // Returns nothing unless the array is contiguous and aligned, and `fits` takes its shape.
  template <typename Element, typename Fits>
  std::optional<std::span<Element>> Hold(nb::handle array, const Fits& fits) {
    Py_buffer& buffer = buffers_.emplace_back();
    if (PyObject_GetBuffer(array.ptr(), &buffer, PyBUF_C_CONTIGUOUS) != 0) {
      PyErr_Clear();
    } else if ((buffer.len == 0 ||
                reinterpret_cast<std::uintptr_t>(buffer.buf) % alignof(Element) == 0) &&
               fits(std::span<const Py_ssize_t>(buffer.shape, buffer.ndim))) {
      return std::span(static_cast<Element*>(buffer.buf), buffer.len / sizeof(Element));
    } else {
      PyBuffer_Release(&buffer);
    }
    buffers_.pop_back();
    return std::nullopt;
  }

  // For an array that is known to be right.
  template <typename Element>
  std::span<Element> Hold(nb::handle array) {
    const auto held = Hold<Element>(array, [](auto /*shape*/) { return true; });
    if (!held) throw chainring::Error("NumPy did not give the memory of an array");
    return *held;
  }

 private:
  std::vector<Py_buffer> buffers_;
};

// The shape of each part of a pull.
class RowShapes {
 public:
  explicit RowShapes(const std::vector<chainring::TableKeys>& parts) {
    shapes_.reserve(parts.size());
    for (const chainring::TableKeys& part : parts) {
      shapes_.push_back({static_cast<Py_ssize_t>(part.keys.size()), part.table.Dim()});
      floats_ += shapes_.back().rows * shapes_.back().dim;
    }
  }

  Py_ssize_t floats() const { return floats_; }

  // Returns a view for each part. Neighbours of one width are cut from one reshaped array, which
  // saves a reshape for each.
  nb::list Split(nb::handle floats) const {
    nb::list views;
    Py_ssize_t offset = 0;
    for (std::size_t first = 0, end = 0; first < shapes_.size(); first = end) {
      const Py_ssize_t dim = shapes_[first].dim;
      Py_ssize_t rows = 0;
      for (; end < shapes_.size() && shapes_[end].dim == dim; ++end) rows += shapes_[end].rows;
      const nb::object block = Slice(floats, offset, rows * dim).attr("reshape")(rows, dim);
      offset += rows * dim;
      Py_ssize_t row = 0;
      for (std::size_t i = first; i < end; row += shapes_[i++].rows) {
        views.append(Slice(block, row, shapes_[i].rows));
      }
    }
    return views;
  }

 private:
  struct Shape {
    Py_ssize_t rows, dim;
  };

  static nb::object Slice(nb::handle array, Py_ssize_t first, Py_ssize_t count) {
    return Checked(PySequence_GetSlice(array.ptr(), first, first + count));
  }

  std::vector<Shape> shapes_;
  Py_ssize_t floats_ = 0;
};

// An array that already has the right type and shape is read directly. Anything else goes through
// the package's own conversions, so that it is taken or refused just as in a call on one table.
class ManyTables {
 public:
  ManyTables(nb::handle table_class, nb::handle as_keys, nb::handle as_values)
      : table_class_(table_class), as_keys_(as_keys), as_values_(as_values) {}

  // A Sender is a client or a worker.
  template <typename Sender>
  Pending Push(const Sender& sender, nb::handle given) const {
    const nb::tuple items = AsTuple(given, kPushPart);
    Buffers buffers(2 * items.size());
    std::vector<chainring::TableValues> parts;
    parts.reserve(items.size());
    for (const nb::handle item : items) {
      const nb::tuple part = AsPart(item, 3, kPushPart);
      const chainring::Table& table = TableOf(part[0]);
      parts.push_back({table, KeysOf(part[1], buffers), ValuesOf(part[2], table.Dim(), buffers)});
    }
    return Own([&] { return sender->PushMany(parts); });
  }

  // In these two, `Age` is one number of seconds for a pull from any replica, and otherwise
  // nothing.
  template <typename Sender, typename... Age>
  nb::list Pull(const Sender& sender, nb::handle given, Timeout timeout, Age... max_age) const {
    const nb::tuple items = AsTuple(given, kPullPart);
    Buffers buffers(items.size() + 1);
    const std::vector<chainring::TableKeys> parts = PullParts(items, buffers);
    const RowShapes shapes(parts);
    const nb::object floats = empty_(shapes.floats(), float32_);
    const std::span<float> out = buffers.Hold<float>(floats);
    WithoutGil([&] { sender->PullMany(parts, out, AgeOf(max_age)..., Limit(timeout)); });
    return shapes.Split(floats);
  }

  template <typename Sender, typename... Age>
  nb::tuple PullAsync(const Sender& sender, nb::handle given, Age... max_age) const {
    const nb::tuple items = AsTuple(given, kPullPart);
    Buffers buffers(items.size());
    const std::vector<chainring::TableKeys> parts = PullParts(items, buffers);
    return nb::make_tuple(Own([&] { return sender->PullManyAsync(parts, AgeOf(max_age)...); }),
                          RowShapes(parts));
  }

 private:
  static constexpr const char* kPushPart = "(table, keys, values)";
  static constexpr const char* kPullPart = "(table, keys)";

  static std::string TypeName(nb::handle object) {
    return nb::cast<std::string>(object.type().attr("__name__"));
  }

  // A tuple, unlike a list, cannot change while a conversion runs.
  static nb::tuple AsTuple(nb::handle parts, const char* form) {
    if (PyType_GetSlot(Py_TYPE(parts.ptr()), Py_tp_iter) == nullptr &&
        PySequence_Check(parts.ptr()) == 0) {
      throw InvalidArgument(std::string("expected a list of ") + form + ", not " + TypeName(parts));
    }
    return nb::tuple(parts);
  }

  static nb::tuple AsPart(nb::handle item, std::size_t size, const char* form) {
    std::string found;
    if (PyTuple_Check(item.ptr()) || PyList_Check(item.ptr())) {
      nb::tuple part(item);
      if (part.size() == size) return part;
      found = " of length " + std::to_string(part.size());
    }
    throw InvalidArgument(std::string("each part must be ") + form + ", not " + TypeName(item) +
                          found);
  }

  std::vector<chainring::TableKeys> PullParts(const nb::tuple& items, Buffers& buffers) const {
    std::vector<chainring::TableKeys> parts;
    parts.reserve(items.size());
    for (const nb::handle item : items) {
      const nb::tuple part = AsPart(item, 2, kPullPart);
      parts.push_back({TableOf(part[0]), KeysOf(part[1], buffers)});
    }
    return parts;
  }

  const chainring::Table& TableOf(nb::handle table) const {
    if (!nb::isinstance(table, table_class_)) {
      throw InvalidArgument("each part must start with a Table, not " + TypeName(table));
    }
    return *nb::cast<const Table&>(nb::getattr(table, native_name_));
  }

  // Returns None for anything but a plain NumPy array.
  nb::object ElementType(nb::handle given) const {
    return given.type().is(ndarray_) ? nb::getattr(given, dtype_name_) : nb::none();
  }

  std::span<const Key> KeysOf(nb::handle keys, Buffers& buffers) const {
    if (const nb::object type = ElementType(keys); type.is(uint64_) || type.is(int64_)) {
      const auto flat = [](std::span<const Py_ssize_t> shape) { return shape.size() == 1; };
      if (const auto held = buffers.Hold<const Key>(keys, flat)) return *held;
    }
    return buffers.Hold<const Key>(as_keys_(keys));
  }

  std::span<const float> ValuesOf(nb::handle values, std::uint32_t dim, Buffers& buffers) const {
    if (ElementType(values).is(float32_)) {
      const auto fits = [dim](std::span<const Py_ssize_t> shape) {
        return shape.size() == 1 || (shape.size() == 2 && shape[1] == dim);
      };
      if (const auto held = buffers.Hold<const float>(values, fits)) return *held;
    }
    return buffers.Hold<const float>(as_values_(values, dim));
  }

  // The package keeps these three alive. Owning them would make a cycle that Python cannot collect.
  nb::handle table_class_, as_keys_, as_values_;
  nb::object numpy_ = nb::module_::import_("numpy");
  nb::object ndarray_ = numpy_.attr("ndarray");
  nb::object empty_ = numpy_.attr("empty");
  nb::object uint64_ = numpy_.attr("dtype")("uint64");
  nb::object int64_ = numpy_.attr("dtype")("int64");
  nb::object float32_ = numpy_.attr("dtype")("float32");
  nb::object native_name_ = Checked(PyUnicode_InternFromString("_native"));
  nb::object dtype_name_ = Checked(PyUnicode_InternFromString("dtype"));
};

template <typename Sender>
void BindCalls(nb::class_<ManyTables>& calls) {
  nb::list (ManyTables::*pull)(const Sender&, nb::handle, Timeout) const = &ManyTables::Pull;
  nb::tuple (ManyTables::*pull_async)(const Sender&, nb::handle) const = &ManyTables::PullAsync;
  calls.def("push", &ManyTables::Push<Sender>, kArg, kOrNone)
      .def("pull", pull, kArg, kOrNone, kOrNone)
      .def("pull_async", pull_async, kArg, kOrNone);
}

}  // namespace

void BindManyTables(nb::module_& module) {
  nb::class_<RowShapes>(module, "RowShapes").def("split", &RowShapes::Split);
  nb::class_<ManyTables> calls(module, "ManyTables");
  calls.def(nb::init<nb::handle, nb::handle, nb::handle>());
  BindCalls<Worker>(calls);
  BindCalls<Client>(calls);
  nb::list (ManyTables::*pull)(const Client&, nb::handle, Timeout, double) const =
      &ManyTables::Pull;
  nb::tuple (ManyTables::*pull_async)(const Client&, nb::handle, double) const =
      &ManyTables::PullAsync;
  calls.def("replica_pull", pull, kArg, kOrNone, kOrNone, kArg)
      .def("replica_pull_async", pull_async, kArg, kOrNone, kArg);
}

}  // namespace cr::python
