#include "worker/backup/formats/row_source.h"

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "worker/backup/formats/messages.h"

namespace cr::backup {

RowSource::Contents RowSource::Read(BatchVisitor visit, const NoteSink& note) const {
  Contents contents;
  const auto count = [&](const worker::RowBatch& batch) {
    contents.rows += batch.keys.size();
    contents.deleted += batch.erased.size();
    for (const auto* keys : {&batch.keys, &batch.erased}) {
      if (!keys->empty()) contents.greatest = std::max(contents.greatest, std::ranges::max(*keys));
    }
    for (std::size_t i = 0; i < batch.values.size(); ++i) {
      if (std::abs(batch.values[i]) <= std::abs(contents.largest_value)) continue;
      contents.largest_value = batch.values[i];
      contents.key_of_largest = batch.keys[i / (batch.values.size() / batch.keys.size())];
    }
    visit(batch);
  };
  static_cast<Description&>(contents) = ReadBatches(count, note);
  return contents;
}

void RowSource::RefuseSnapshot(const std::string& path) {
  std::error_code error;
  if (std::filesystem::exists(std::filesystem::path(path) / "arc-00000.rows", error)) {
    throw BadInput("{} is a snapshot, which `restore` reads", Printable(path));
  }
}

}  // namespace cr::backup
