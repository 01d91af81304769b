#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "worker/backup/formats/metadata.h"
#include "worker/backup/formats/row_source.h"

// The text form of an export: comments "# NAME: VALUE" with the metadata, a line "KEY V1 .. Vdim"
// or "KEY deleted" for each key, and the comment "# end", which shows that nothing was cut off.
namespace cr::backup {

inline constexpr std::string_view kDeletedWord = "deleted";

// The shortest text that reads back as the same float; no exponent from 1e-4 to 1e16.
void AppendFloat(float value, std::string& text);
// Without spaces, tabs and no-break spaces at either end.
std::string_view Trim(std::string_view text);

using TextSink = std::function<void(std::string_view text)>;

class TextWriter {
 public:
  // `sink` must outlive this.
  TextWriter(const TextSink& sink, char separator, const ExportInfo& info);

  void Add(const worker::RowBatch& batch);
  void Finish(absl::FunctionRef<void()> check_interruption);

 private:
  const TextSink& sink_;
  const char separator_;
  const std::uint32_t dim_;
  std::string unwritten_;
};

// The part of reading one text file that does not depend on how rows are spelled: it collects the
// metadata from the comments, and the rows into batches. Bad input is thrown as InvalidArgument.
class TextCollector {
 public:
  // `visit` must outlive this.
  TextCollector(std::string name, BatchVisitor visit) : name_(std::move(name)), visit_(visit) {}

  // Returns false, and does nothing, if the line is not a comment.
  bool TakeComment(std::string_view line, std::uint64_t number);
  // What the comments above the first row say, so call it no earlier than at that row or at the
  // end. Nothing if the file is not an export.
  const std::optional<ExportInfo>& Info();

  void AddRow(Key key, std::span<const float> values);
  // `dim` is zero if no row has shown it yet.
  void AddDeleted(Key key, std::uint32_t dim);
  // Throws if the file is an export that was cut short.
  void Finish();

 private:
  void Emit();

  const std::string name_;
  const BatchVisitor visit_;
  Metadata metadata_;
  bool metadata_complete_ = false;
  std::optional<ExportInfo> info_;
  bool ended_ = false;
  worker::RowBatch batch_;
  Key greatest_ = 0;  // Of the batch's rows.
};

}  // namespace cr::backup
