#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace cr::cli {

// The text of a JSON value. It keeps the JSON library, which is slow to compile, in one file.
class Json {
 public:
  // NOLINTBEGIN(google-explicit-constructor): so that objects can be written as literals.
  Json(bool value) : text_(value ? "true" : "false") {}
  template <std::integral Integer>
  Json(Integer value) : text_(std::to_string(value)) {}
  Json(double value);           // Null unless finite.
  Json(std::string_view text);  // Bytes that are not UTF-8 are replaced.
  Json(const std::string& text) : Json(std::string_view(text)) {}
  Json(const char* text) : Json(std::string_view(text)) {}
  template <typename T>
  Json(const std::optional<T>& value) : text_(value ? Json(*value).text_ : "null") {}
  // NOLINTEND(google-explicit-constructor)

  using Members = std::vector<std::pair<std::string, Json>>;
  static Json Object(const Members& members);
  static Json Array(const std::vector<Json>& items);

  const std::string& text() const { return text_; }

 private:
  Json() = default;

  std::string text_;
};

}  // namespace cr::cli
