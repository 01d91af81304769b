#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace cr::cli {

// An immutable JSON value, whose members keep their order. This class confines nlohmann/json.hpp,
// which is slow to compile, to one file.
class Json {
 public:
  // NOLINTBEGIN(google-explicit-constructor): so that objects can be written as literals.
  Json(bool value);
  Json(std::int64_t value);
  Json(std::uint64_t value);
  template <std::signed_integral Integer>
  Json(Integer value) : Json(static_cast<std::int64_t>(value)) {}
  template <std::unsigned_integral Integer>
  Json(Integer value) : Json(static_cast<std::uint64_t>(value)) {}
  Json(double value);           // A number that is not finite is written as null.
  Json(std::string_view text);  // Bytes that are not UTF-8 are written as U+FFFD.
  Json(const std::string& text) : Json(std::string_view(text)) {}
  Json(const char* text) : Json(std::string_view(text)) {}
  template <typename T>
  Json(const std::optional<T>& value) : Json(value ? Json(*value) : Json()) {}
  // NOLINTEND(google-explicit-constructor)

  using Members = std::vector<std::pair<std::string, Json>>;
  static Json Object(const Members& members);
  static Json Array(const std::vector<Json>& items);

  // Returns the value as one line.
  std::string text() const;

 private:
  struct Value;

  Json();  // Makes null.

  std::shared_ptr<Value> value_;
};

}  // namespace cr::cli
