#pragma once

#include <memory>
#include <vector>

#include "server/cold/cold_reader.h"
#include "server/frontend/slices.h"
#include "server/reads/earlier_rows.h"

namespace cr::server {

// The cold records that a pull with a max_age needs. They are read where they lie, since only a
// head moves rows. An object is valid until the arc changes.
class EarlierRecords {
 public:
  enum class State { kFound, kAwaitsDisk, kLost };

  // `lookup` starts as null. After kAwaitsDisk, try again with it once `wake` has been called.
  State Find(const Read& read, const ArcState& arc, ColdReader& reader,
             const ColdReader::Wake& wake, std::shared_ptr<ColdLookup>& lookup);
  // Writes their weights into the pull's answer. Requires kFound.
  void FillIn(float* answer) const;

 private:
  struct Needed {
    const TableRun* run;
    Key key;
    std::size_t offset;  // Into the answer.
    RecordFloats record;
  };

  // Returns false if the earlier weights of some key are lost.
  bool List(const TableRun& run, std::size_t offset);

  std::vector<Needed> needed_;
};

}  // namespace cr::server
