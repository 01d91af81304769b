#include "cli/output/json.h"

#include <nlohmann/json.hpp>

namespace cr::cli {

Json::Json(double value) : text_(nlohmann::json(value).dump()) {}

Json::Json(std::string_view text)
    : text_(nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace)) {}

Json Json::Object(const Members& members) {
  Json object;
  object.text_ = "{";
  for (const auto& [name, value] : members) {
    if (object.text_.size() > 1) object.text_ += ", ";
    object.text_.append(Json(name).text_).append(": ").append(value.text_);
  }
  object.text_ += '}';
  return object;
}

Json Json::Array(const std::vector<Json>& items) {
  Json array;
  array.text_ = "[";
  for (const Json& item : items) {
    if (array.text_.size() > 1) array.text_ += ", ";
    array.text_ += item.text_;
  }
  array.text_ += ']';
  return array;
}

}  // namespace cr::cli
