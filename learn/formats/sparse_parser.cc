#include <charconv>
#include <cmath>
#include <utility>

#include "learn/formats/crosses.h"
#include "learn/formats/feature_hash.h"
#include "learn/formats/parser.h"
#include "learn/text/text.h"

namespace cr::learn {
namespace {

constexpr std::size_t kNone = std::string_view::npos;

// One record, which knows the column of each of its words.
class Line {
 public:
  explicit Line(std::string_view record) : record_(record) {}

  std::string Column(std::string_view word) const {
    return std::to_string(word.data() - record_.data() + 1);
  }
  [[noreturn]] void Refuse(std::string_view word, std::string problem) const {
    throw BadRow{Column(word), Quoted(word), std::move(problem)};
  }

  Target ReadLabel(std::string_view word, const LabelReader& reader, Labels labels) const {
    if (const std::optional<Target> target = reader.Read(word)) return *target;
    if (labels == Labels::kUnused && ParseLabel(word) <= Label::kOtherNumber) return {};
    BadRow bad = reader.Describe(word, Column(word));
    // These formats number their classes, so a word is no class.
    if (bad.kind == BadRow::Kind::kNamedClass) bad.kind = BadRow::Kind::kMalformed;
    throw std::move(bad);
  }

  // The part of `word` after its last colon. A missing value is 0, which adds no feature.
  float Value(std::string_view word, std::string_view text) const {
    if (text == "1") return 1;
    if (const std::optional<float> value = ParseFloat(text)) return *value;
    // In these formats NaN comes from arithmetic gone wrong, and not from a gap in the data.
    if (!text.empty() && IsMissing(text) && FoldCase(text) != "nan") return 0;
    Refuse(word, "has a value that is not a finite number in single precision");
  }

 private:
  std::string_view record_;
};

// LIBSVM is `label index:value ...`, and libffm `label field:index:value ...`. As in libffm itself
// an index names a feature, whatever its field.
class IndexParser final : public Parser {
 public:
  IndexParser(bool fields, const Schema& schema, Labels labels, const Encoding& encoding)
      : fields_(fields),
        labels_(labels),
        label_reader_(schema, Decimal::kPoint, encoding),
        crosses_(schema) {}

  std::optional<Label> Parse(std::string_view record, ParserScratch& scratch,
                             Rows& rows) const override {
    const Line line(record);
    std::string_view rest = record.substr(0, record.find('#'));
    std::string_view word = TakeWord(rest);
    // A blank line comes here only from a file with no labels, where it is a row of zeros.
    if (word.empty() && (labels_ == Labels::kRequired || !Trim(record).empty()))
      return std::nullopt;
    Target target;
    if (!word.empty() && word.find(':') == kNone) {
      target = line.ReadLabel(word, label_reader_, labels_);
      word = TakeWord(rest);
    } else if (labels_ == Labels::kRequired) {
      line.Refuse(word, "is a feature, so the row has no label");
    }
    const bool crossed = !crosses_.empty();
    scratch.groups.clear();
    for (; !word.empty(); word = TakeWord(rest)) {
      if (word[0] == 'q' && word.starts_with("qid:")) continue;
      std::string_view text = word;
      if (fields_) TakeIndex(line, word, text);
      const std::uint64_t index = TakeIndex(line, word, text);
      if (index == kBiasKey) line.Refuse(word, "has the index 2^64 - 1, which is the bias's key");
      if (const float value = line.Value(word, text); value != 0) {
        rows.Add(index, value);
        if (crossed) scratch.groups.push_back(Crosses::GroupNamed(word.substr(0, word.find(':'))));
      }
    }
    if (crossed) crosses_.AddTo(rows, scratch.groups);
    target.EndRow(rows);
    return target.label;
  }

 private:
  std::uint64_t TakeIndex(const Line& line, std::string_view word, std::string_view& text) const {
    std::uint64_t index = 0;
    const char* const first = text.data();
    const char* const last = first + text.size();
    const auto [end, error] = std::from_chars(first, last, index);
    if (error == std::errc::result_out_of_range) line.Refuse(word, "has an index over 64 bits");
    if (error != std::errc() || end == last || *end != ':') {
      line.Refuse(word, fields_ ? "is not field:index:value, with whole numbers from 0 before it"
                                : "is not index:value, with a whole number from 0 as the index");
    }
    text.remove_prefix(end + 1 - first);
    return index;
  }

  bool fields_;
  Labels labels_;
  LabelReader label_reader_;
  Crosses crosses_;
};

// `label importance tag|namespace:scale feature:value ... |namespace ...`
class VwParser final : public Parser {
 public:
  VwParser(const Schema& schema, Labels labels, const Encoding& encoding)
      : labels_(labels),
        encoding_(encoding),
        label_reader_(schema, Decimal::kPoint, encoding),
        crosses_(schema) {}

  std::optional<Label> Parse(std::string_view record, ParserScratch& scratch,
                             Rows& rows) const override {
    if (Trim(record).starts_with('#')) return std::nullopt;
    const Line line(record);
    std::size_t bar = record.find('|');
    const auto [target, weight] = ParseStart(line, record.substr(0, bar), bar != kNone);
    scratch.groups.clear();
    while (bar != kNone) {
      const std::size_t begin = bar + 1;
      bar = record.find('|', begin);
      ParseNamespace(line, record.substr(begin, bar - begin), scratch, rows);
    }
    crosses_.AddTo(rows, scratch.groups);
    target.EndRow(rows, weight);
    return target.label;
  }

 private:
  std::pair<Target, float> ParseStart(const Line& line, std::string_view start, bool bar) const {
    const auto is_tag = [&](std::string_view word) {
      return word.starts_with('\'') || (bar && start.empty());
    };
    std::string_view word = TakeWord(start);
    // Vowpal Wabbit reads "1|f" as a tag with no label, which is never what was meant in training.
    if (word.empty() || (is_tag(word) && !label_reader_.Read(word))) {
      if (labels_ == Labels::kRequired) line.Refuse(word, "is where the row's label should be");
      return {Target(), 1};
    }
    const Target target = line.ReadLabel(word, label_reader_, labels_);
    float weight = 1;
    for (int position = 1; !(word = TakeWord(start)).empty(); ++position) {
      if (is_tag(word) && Trim(start).empty()) break;
      const std::optional<float> number = ParseFloat(word);
      if (position == 1 && number && *number >= 0) {
        weight = *number;
      } else if (position == 1) {
        line.Refuse(word, "is no importance weight (0 or more), and features start with |");
      } else if (position > 2 || number != 0.0F) {
        line.Refuse(word, "is not a tag, and initial predictions are not supported");
      }
    }
    return {target, weight};
  }

  static std::pair<std::string_view, float> SplitValue(const Line& line, std::string_view word) {
    const std::size_t colon = word.find(':');
    if (colon == kNone) return {word, 1};
    return {word.substr(0, colon), line.Value(word, word.substr(colon + 1))};
  }

  // Returns the value in a word such as town:north. A misspelt or infinite number is no such value.
  static std::optional<std::string_view> TextValue(std::string_view word) {
    const std::size_t colon = word.find(':');
    if (colon == kNone || colon == 0) return std::nullopt;
    const std::string_view value = word.substr(colon + 1);
    if (value.find_first_not_of("0123456789+-.,") == kNone || IsMissing(value)) return std::nullopt;
    double number = 0;
    const char* const end = value.data() + value.size();
    if (std::from_chars(value.data() + (value[0] == '+'), end, number).ptr == end)
      return std::nullopt;
    return value;
  }

  std::string_view Text(const Line& line, std::string_view name, std::string& storage) const {
    if (const std::optional<std::string_view> text = encoding_.ToText(name, storage)) return *text;
    throw InvalidText(encoding_, name, line.Column(name));
  }

  void ParseNamespace(const Line& line, std::string_view text, ParserScratch& scratch,
                      Rows& rows) const {
    const bool named = !text.empty() && !IsBlank(text[0]);
    const auto [space, scale] = SplitValue(line, named ? TakeWord(text) : std::string_view(""));
    const std::uint64_t seed = NameSeed(Text(line, space, scratch.text));
    std::int64_t nameless = 0;
    for (std::string_view word = TakeWord(text); !word.empty(); word = TakeWord(text)) {
      const std::optional<std::string_view> category = TextValue(word);
      const auto [name, value] = SplitValue(line, category ? word.substr(0, word.find(':')) : word);
      // A feature with no name, such as ":0.5", is known by its place.
      std::uint64_t key =
          name.empty() ? BinKey(seed, nameless++) : TextKey(seed, Text(line, name, scratch.text));
      if (category) key = TextKey(key, Text(line, *category, scratch.text));
      const float scaled = value * scale;
      if (!std::isfinite(scaled)) line.Refuse(word, "overflows under the scale of its namespace");
      if (scaled != 0) rows.Add(key, scaled);
    }
    if (!crosses_.empty()) scratch.groups.resize(rows.keys.size() - rows.Ended(), seed);
  }

  Labels labels_;
  Encoding encoding_;
  LabelReader label_reader_;
  Crosses crosses_;
};

}  // namespace

std::unique_ptr<Parser> MakeSparseParser(Format format, const Schema& schema, Labels labels,
                                         const Encoding& encoding) {
  if (format == Format::kVw) return std::make_unique<VwParser>(schema, labels, encoding);
  return std::make_unique<IndexParser>(format == Format::kLibffm, schema, labels, encoding);
}

}  // namespace cr::learn
