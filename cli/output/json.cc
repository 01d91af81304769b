#include "cli/output/json.h"

#include <nlohmann/json.hpp>

namespace cr::cli {

using nlohmann::ordered_json;

struct Json::Value {
  ordered_json json;
};

Json::Json() : value_(std::make_shared<Value>()) {}
Json::Json(bool value) : Json() { value_->json = value; }
Json::Json(std::int64_t value) : Json() { value_->json = value; }
Json::Json(std::uint64_t value) : Json() { value_->json = value; }
Json::Json(double value) : Json() { value_->json = value; }
Json::Json(std::string_view text) : Json() { value_->json = text; }

Json Json::Object(const Members& members) {
  Json object;
  object.value_->json = ordered_json::object();
  for (const auto& [name, member] : members) object.value_->json[name] = member.value_->json;
  return object;
}

Json Json::Array(const std::vector<Json>& items) {
  Json array;
  array.value_->json = ordered_json::array();
  for (const Json& item : items) array.value_->json.push_back(item.value_->json);
  return array;
}

std::string Json::text() const {
  return value_->json.dump(/*indent=*/-1, /*indent_char=*/' ', /*ensure_ascii=*/false,
                           ordered_json::error_handler_t::replace);
}

}  // namespace cr::cli
