#pragma once

#include <string>

#include <chainring/chainring.h>

#include "worker/backup/formats/row_source.h"
#include "worker/backup/task.h"

namespace cr::backup {

// Client::ImportTable from any source, in two steps, for a caller that wants the source checked
// before it starts a cluster.
class Import {
 public:
  // Reads and checks all of the source. `task` and `source` must outlive this.
  Import(const Task& task, const RowSource& source);

  bool increment() const { return contents_.info && contents_.info->since; }
  chainring::ImportResult Into(chainring::Client& client, const std::string& name,
                               bool merge) const;

 private:
  const Task& task_;
  const RowSource& source_;
  const RowSource::Contents contents_;
};

}  // namespace cr::backup
