#include "worker/backup/formats/text_format.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "worker/backup/formats/messages.h"

namespace cr::backup {
namespace {

constexpr std::string_view kLastLine = "# end";
constexpr std::size_t kMetadataLinesMax = 64;

}  // namespace

void AppendFloat(float value, std::string& text) {
  const float size = std::abs(value);
  const bool plain = size == 0 || (size >= 1e-4f && size < 1e16f);
  std::array<char, 32> digits;
  const auto format = plain ? std::chars_format::fixed : std::chars_format::scientific;
  text.append(digits.data(),
              std::to_chars(digits.data(), digits.data() + digits.size(), value, format).ptr);
}

std::string_view Trim(std::string_view text) {
  constexpr std::array<std::string_view, 3> kBlanks{" ", "\t", "\xC2\xA0"};
  for (std::size_t before = 0; std::exchange(before, text.size()) != text.size();) {
    for (const std::string_view blank : kBlanks) {
      if (text.starts_with(blank)) text.remove_prefix(blank.size());
      if (text.ends_with(blank)) text.remove_suffix(blank.size());
    }
  }
  return text;
}

TextWriter::TextWriter(const TextSink& sink, char separator, const ExportInfo& info)
    : sink_(sink), separator_(separator), dim_(info.spec.dim) {
  for (const auto& [name, value] : ToMetadata(info)) {
    unwritten_ += fmt::format("# {}: {}\n", name, value);
  }
}

void TextWriter::Add(const worker::RowBatch& batch) {
  auto erased = batch.erased.begin();
  const auto add_erased = [&] {
    unwritten_ += fmt::format("{}{}{}\n", *erased++, separator_, kDeletedWord);
  };
  for (std::size_t i = 0; i < batch.keys.size(); ++i) {
    while (erased != batch.erased.end() && *erased < batch.keys[i]) add_erased();
    unwritten_ += std::to_string(batch.keys[i]);
    for (std::uint32_t j = 0; j < dim_; ++j) {
      AppendFloat(batch.values[i * dim_ + j], unwritten_ += separator_);
    }
    unwritten_ += '\n';
  }
  while (erased != batch.erased.end()) add_erased();
  sink_(unwritten_);
  unwritten_.clear();
}

void TextWriter::Finish(absl::FunctionRef<void()> /*check_interruption*/) {
  sink_(fmt::format("{}{}\n", unwritten_, kLastLine));
}

bool TextCollector::TakeComment(std::string_view line, std::uint64_t number) {
  const std::string_view text = Trim(line);
  if (!text.starts_with('#')) return false;
  const std::size_t colon = std::min(text.find(':'), text.size());
  const std::string name(Trim(text.substr(1, colon - 1)));
  const std::string_view value = Trim(text.substr(std::min(colon + 1, text.size())));
  if (name == kLastLine.substr(2)) ended_ = true;
  if (name == "format" && value == kExportFormat && (info_ || metadata_.contains(name))) {
    throw BadInput("{}, line {}: another export begins here; import them one at a time", name_,
                   number);
  }
  if (!metadata_complete_ && metadata_.size() < kMetadataLinesMax) metadata_.emplace(name, value);
  return true;
}

const std::optional<ExportInfo>& TextCollector::Info() {
  if (!std::exchange(metadata_complete_, true)) info_ = FromMetadata(metadata_, name_);
  return info_;
}

void TextCollector::AddRow(Key key, std::span<const float> values) {
  if (batch_.size() >= worker::BatchRows(static_cast<std::uint32_t>(values.size()))) Emit();
  greatest_ = batch_.keys.empty() ? key : std::max(greatest_, key);
  batch_.keys.push_back(key);
  batch_.values.insert(batch_.values.end(), values.begin(), values.end());
}

void TextCollector::AddDeleted(Key key, std::uint32_t dim) {
  // A batch erases before it sets. If it may already set this key, the deletion goes into the next
  // batch, or the earlier line would win.
  if (batch_.size() >= worker::BatchRows(dim) || (!batch_.keys.empty() && key <= greatest_)) Emit();
  batch_.erased.push_back(key);
}

void TextCollector::Finish() {
  if (Info() && !ended_) {
    throw BadInput("{} is cut short: it lacks the line \"{}\" that ends an export", name_,
                   kLastLine);
  }
  if (batch_.size() > 0) Emit();
}

void TextCollector::Emit() {
  visit_(batch_);
  batch_.Clear();
}

}  // namespace cr::backup
