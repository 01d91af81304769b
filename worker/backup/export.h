#pragma once

#include <optional>
#include <string>

#include <chainring/chainring.h>

#include "worker/backup/formats/text_format.h"
#include "worker/backup/formats/token.h"
#include "worker/backup/task.h"

namespace cr::backup {

struct ExportFormat {
  // By the ending of a file's name. Nothing if that is none of kExportEndings.
  static std::optional<ExportFormat> Of(const std::string& file);

  std::optional<char> separator;  // Between the cells of text. Nothing for safetensors.
};
inline constexpr std::string_view kExportEndings = ".safetensors, .txt, .tsv or .csv";

// As in ExportOptions.
struct ExportScope {
  std::optional<Token> since;
  bool token = true;
};

// Table::Export. A failure leaves `file` as it was.
chainring::ExportResult ExportToFile(const Task& task, const chainring::Table& table,
                                     const ExportScope& scope, const std::string& file,
                                     ExportFormat format);
// Gives the text form to `sink`. After a failure the text lacks its last line, so no import takes
// it for complete.
chainring::ExportResult ExportAsText(const Task& task, const chainring::Table& table,
                                     const ExportScope& scope, const TextSink& sink);

}  // namespace cr::backup
