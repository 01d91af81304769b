#include <charconv>
#include <cmath>
#include <utility>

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

  Label CheckLabel(std::string_view word, Labels labels) const {
    const Label label = ParseLabel(word);
    const bool allowed = labels == Labels::kUnused && label <= Label::kOtherNumber;
    if (IsBinary(label) || allowed) return label;
    BadRow bad = BadLabel(label, word, Column(word));
    // These formats number their classes, so a word is no class.
    if (label == Label::kText) bad.kind = BadRow::Kind::kMalformed;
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
  IndexParser(bool fields, Labels labels) : fields_(fields), labels_(labels) {}

  std::optional<Label> Parse(std::string_view record, ParserScratch&, Rows& rows) const override {
    const Line line(record);
    std::string_view rest = record.substr(0, record.find('#'));
    std::string_view word = TakeWord(rest);
    if (word.empty()) return std::nullopt;
    Label label = Label::kMissing;
    if (word.find(':') == kNone) {
      label = line.CheckLabel(word, labels_);
      word = TakeWord(rest);
    } else if (labels_ == Labels::kRequired) {
      line.Refuse(word, "is a feature, so the row has no label");
    }
    for (; !word.empty(); word = TakeWord(rest)) {
      if (word[0] == 'q' && word.starts_with("qid:")) continue;
      std::string_view text = word;
      if (fields_) TakeIndex(line, word, text);
      const std::uint64_t index = TakeIndex(line, word, text);
      if (index == kBiasKey) line.Refuse(word, "has the index 2^64 - 1, which is the bias's key");
      if (const float value = line.Value(word, text); value != 0) rows.Add(index, value);
    }
    rows.EndRow(label == Label::kPositive);
    return label;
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
};

// `label importance tag|namespace:scale feature:value ... |namespace ...`
class VwParser final : public Parser {
 public:
  VwParser(Labels labels, Encoding encoding) : labels_(labels), encoding_(std::move(encoding)) {}

  std::optional<Label> Parse(std::string_view record, ParserScratch& scratch,
                             Rows& rows) const override {
    if (Trim(record).starts_with('#')) return std::nullopt;
    const Line line(record);
    std::size_t bar = record.find('|');
    const auto [label, weight] = ParseStart(line, record.substr(0, bar), bar != kNone);
    while (bar != kNone) {
      const std::size_t begin = bar + 1;
      bar = record.find('|', begin);
      ParseNamespace(line, record.substr(begin, bar - begin), scratch, rows);
    }
    rows.EndRow(label == Label::kPositive, weight);
    return label;
  }

 private:
  std::pair<Label, float> ParseStart(const Line& line, std::string_view start, bool bar) const {
    const auto is_tag = [&](std::string_view word) {
      return word.starts_with('\'') || (bar && start.empty());
    };
    std::string_view word = TakeWord(start);
    // Vowpal Wabbit reads "1|f" as a tag with no label, which is never what was meant in training.
    if (word.empty() || (is_tag(word) && !IsBinary(ParseLabel(word)))) {
      if (labels_ == Labels::kRequired) line.Refuse(word, "is where the row's label should be");
      return {Label::kMissing, 1};
    }
    const Label label = line.CheckLabel(word, labels_);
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
    return {label, weight};
  }

  static std::pair<std::string_view, float> SplitValue(const Line& line, std::string_view word) {
    const std::size_t colon = word.find(':');
    if (colon == kNone) return {word, 1};
    return {word.substr(0, colon), line.Value(word, word.substr(colon + 1))};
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
      const auto [name, value] = SplitValue(line, word);
      // A feature with no name, such as ":0.5", is known by its place.
      const std::uint64_t key =
          name.empty() ? BinKey(seed, nameless++) : TextKey(seed, Text(line, name, scratch.text));
      const float scaled = value * scale;
      if (!std::isfinite(scaled)) line.Refuse(word, "overflows under the scale of its namespace");
      if (scaled != 0) rows.Add(key, scaled);
    }
  }

  Labels labels_;
  Encoding encoding_;
};

}  // namespace

std::unique_ptr<Parser> MakeSparseParser(Format format, Labels labels, const Encoding& encoding) {
  if (format == Format::kVw) return std::make_unique<VwParser>(labels, encoding);
  return std::make_unique<IndexParser>(format == Format::kLibffm, labels);
}

BadRow BadLabel(Label label, std::string_view text, std::string column) {
  BadRow bad{std::move(column), Quoted(text)};
  if (label == Label::kMissing) {
    bad.problem = "is a missing value, so the row has no label";
  } else if (label == Label::kSeveral) {
    bad.problem = "gives several labels, but a row takes only one";
    bad.kind = BadRow::Kind::kSeveralLabels;
  } else {
    bad.problem = "is not a label (0/1, -1/+1, true/false or yes/no)";
    bad.kind = label == Label::kText ? BadRow::Kind::kNamedClass : BadRow::Kind::kNumberedClass;
  }
  return bad;
}

BadRow InvalidText(const Encoding& encoding, std::string_view text, std::string column) {
  return {std::move(column), Quoted(text), encoding.InvalidTextProblem(),
          encoding.stated() ? BadRow::Kind::kMalformed : BadRow::Kind::kUnknownEncoding};
}

}  // namespace cr::learn
