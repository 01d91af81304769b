#include "learn/formats/json_lines.h"

#include <algorithm>
#include <array>
#include <map>
#include <tuple>

#include <nlohmann/json.hpp>

#include "learn/formats/cell_reader.h"
#include "learn/formats/crosses.h"
#include "learn/formats/parser.h"

namespace cr::learn {
namespace {

constexpr std::size_t kColumnsMax = 1000;
constexpr std::size_t kDepthMax = 32;
constexpr std::size_t kPathBytesMax = 1024;

struct Member {
  std::string name;
  std::string folded_name;
  std::string cell;
  bool is_string;
};

// Python writes a missing number as NaN, which JSON does not have.
std::string WithNullForNan(std::string_view text) {
  std::string out;
  bool quoted = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (!quoted && text.substr(at).starts_with("NaN")) {
      out += "null";
      at += 2;
      continue;
    }
    out += text[at];
    if (text[at] == '"') quoted = !quoted;
    if (text[at] == '\\' && at + 1 < text.size()) out += text[++at];
  }
  return out;
}

// Turns an object into named cells. A nested member is called "a.b", and an item of an array "a.0".
// The strings of an array are a set of tags, so they all take the array's own name.
class Flattener final : public nlohmann::json::json_sax_t {
 public:
  // Returns the cells in order of name, since that of an object's members means nothing.
  static std::vector<Member> Flatten(std::string_view record, const Encoding& encoding) {
    std::string storage;
    std::optional<std::string_view> text = encoding.ToText(record, storage);
    if (!text) throw InvalidText(encoding, record, "1");
    if (text->find("NaN") != std::string_view::npos) text = storage = WithNullForNan(*text);
    Flattener flattener;
    if (!Trim(*text).starts_with('{') ||
        !nlohmann::json::sax_parse(text->data(), text->data() + text->size(), &flattener)) {
      throw BadRow{std::to_string(flattener.fault_at_), Quoted(record), flattener.problem_};
    }
    std::ranges::sort(flattener.members_, {}, [](const Member& member) {
      return std::tie(member.folded_name, member.cell);
    });
    return std::move(flattener.members_);
  }

  bool null() override { return Add("", false); }
  bool boolean(bool value) override { return Add(value ? "true" : "false", false); }
  bool number_integer(std::int64_t value) override { return Add(std::to_string(value), false); }
  bool number_unsigned(std::uint64_t value) override { return Add(std::to_string(value), false); }
  bool number_float(double /*value*/, const std::string& text) override { return Add(text, false); }
  bool string(std::string& value) override { return Add(std::string(Trim(value)), true); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool key(std::string& name) override {
    key_ = Trim(name);
    return true;
  }
  bool start_object(std::size_t /*size*/) override { return Enter(false); }
  bool start_array(std::size_t /*size*/) override { return Enter(true); }
  bool end_object() override { return end_array(); }
  bool end_array() override {
    levels_.pop_back();
    return true;
  }
  bool parse_error(std::size_t at, const std::string& /*token*/,
                   const nlohmann::json::exception& /*error*/) override {
    fault_at_ = at;
    return false;
  }

 private:
  struct Level {
    std::string path;
    bool is_array;
    std::size_t items = 0;
  };

  std::string NextName(bool is_string) {
    Level& level = levels_.back();
    if (!level.is_array) return levels_.size() == 1 ? key_ : level.path + '.' + key_;
    return is_string ? level.path : level.path + '.' + std::to_string(level.items++);
  }

  bool Enter(bool is_array) {
    levels_.push_back({levels_.empty() ? "" : NextName(false), is_array});
    if (levels_.size() <= kDepthMax && levels_.back().path.size() <= kPathBytesMax) return true;
    problem_ = "is nested too deeply";
    return false;
  }

  bool Add(std::string cell, bool is_string) {
    std::string name = NextName(is_string);
    std::string storage;
    name = std::string(Composed(name, storage).value_or(name));
    std::string folded = FoldCase(name);
    members_.push_back({std::move(name), std::move(folded), std::move(cell), is_string});
    return true;
  }

  std::vector<Level> levels_;
  std::string key_;
  std::vector<Member> members_;
  std::size_t fault_at_ = 1;
  std::string problem_ = "is not one valid JSON object";
};

class JsonParser final : public Parser {
 public:
  JsonParser(const Schema& schema, Labels labels, Decimal decimal, Encoding encoding)
      : labels_(labels),
        learns_new_names_(schema.format == Format::kJsonl),
        encoding_(std::move(encoding)),
        label_readers_{LabelReader(schema, Decimal::kPoint, {}), LabelReader(schema, decimal, {})},
        cell_readers_{CellReader(schema, Decimal::kPoint, {}), CellReader(schema, decimal, {})},
        crosses_(schema) {
    for (const Column& column : schema.columns) {
      if (column.role == Role::kLabel) label_name_ = ColumnName(fields_.size(), column.name);
      fields_.try_emplace(FoldCase(column.name), fields_.size(), column);
    }
  }

  std::optional<Label> Parse(std::string_view record, ParserScratch& scratch,
                             Rows& rows) const override {
    if (Trim(record).starts_with('#') || Trim(record).starts_with("//")) return std::nullopt;
    std::optional<Target> target;
    scratch.groups.clear();
    for (const Member& member : Flattener::Flatten(record, encoding_)) {
      const auto found = fields_.find(member.folded_name);
      if (found == fields_.end()) {
        if (learns_new_names_)
          Add(Field(fields_.size(), {member.name, Role::kOpen}), member, scratch, rows);
      } else if (IsFeature(found->second.role)) {
        Add(found->second, member, scratch, rows);
      } else if (found->second.role == Role::kLabel && labels_ == Labels::kRequired) {
        const LabelReader& reader = label_readers_[member.is_string];
        if (target) throw BadRow{label_name_, Quoted(member.cell), "is the row's second label"};
        target = reader.Read(member.cell);
        if (!target) throw reader.Describe(member.cell, label_name_);
      }
    }
    if (!target && labels_ == Labels::kRequired) throw label_readers_[0].Describe("", label_name_);
    crosses_.AddTo(rows, scratch.groups);
    target.value_or(Target()).EndRow(rows);
    return target.value_or(Target()).label;
  }

 private:
  void Add(const Field& field, const Member& member, ParserScratch& scratch, Rows& rows) const {
    std::array<std::uint64_t, CellReader::kFeaturesMax> keys{};
    std::array<float, CellReader::kFeaturesMax> values{1, 1};
    const std::size_t count = cell_readers_[member.is_string].Read(field, member.cell, scratch.text,
                                                                   keys.data(), values.data());
    for (std::size_t i = 0; i < count; ++i) {
      rows.Add(keys[i], values[i]);
      scratch.groups.push_back(field.group);
    }
  }

  const Labels labels_;
  const bool learns_new_names_;
  const Encoding encoding_;
  // JSON's own numbers always have a decimal point. The second of each pair is for strings.
  const std::array<LabelReader, 2> label_readers_;
  const std::array<CellReader, 2> cell_readers_;
  const Crosses crosses_;
  std::map<std::string, Field> fields_;  // By case-folded name.
  std::string label_name_;
};

void AppendQuoted(std::string_view cell, std::string& text) {
  text += '"';
  for (const char c : cell) text.append(c == '"' ? 2 : 1, c);
  text += '"';
}

}  // namespace

JsonTable AsTable(const Records& lines, const Encoding& encoding,
                  const std::function<bool(const std::string&)>& is_needed) {
  JsonTable table;
  std::map<std::string, std::size_t> places;
  std::vector<std::vector<Member>> objects;
  for (std::size_t i = 0; i < lines.size(); ++i) {
    try {
      objects.push_back(Flattener::Flatten(lines[i], encoding));
    } catch (const BadRow&) {
      continue;  // The parser reports it.
    }
    for (const Member& member : objects.back()) {
      if (places.contains(member.folded_name)) continue;
      if (places.size() >= kColumnsMax && !is_needed(member.name)) continue;
      places.emplace(member.folded_name, table.names.size());
      table.names.push_back(member.name);
    }
  }
  std::string& text = table.records.text;
  for (const std::vector<Member>& members : objects) {
    std::vector<std::string_view> cells(places.size());
    for (const Member& member : members) {
      const auto found = places.find(member.folded_name);
      if (found != places.end()) cells[found->second] = member.cell;
    }
    const std::size_t begin = text.size();
    for (const std::string_view& cell : cells) {
      if (&cell != cells.data()) text += ',';
      if (!cell.empty()) AppendQuoted(cell, text);
    }
    table.records.places.push_back(
        {static_cast<std::uint32_t>(begin), static_cast<std::uint32_t>(text.size() - begin), 0});
  }
  return table;
}

std::unique_ptr<Parser> MakeJsonParser(const Schema& schema, Labels labels, Decimal decimal,
                                       const Encoding& encoding) {
  return std::make_unique<JsonParser>(schema, labels, decimal, encoding);
}

}  // namespace cr::learn
