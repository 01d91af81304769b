#pragma once

#include "server/rows/rows.h"

namespace cr::server {

// Is told of each change to the weights of a shard's rows, on the head and on followers alike.
class RowObserver {
 public:
  virtual ~RowObserver() = default;

  // `rows.Pull` must still give the old weights of `keys`, which may include keys that are absent,
  // that are repeated, or that will not change after all.
  virtual void BeforeChange(const Rows& rows, Keys keys) = 0;
  // A follower calls this instead, while the shard has cold rows: an absent key may be one of them.
  virtual void BeforeChangeAmongCold(const Rows& rows, Keys keys) = 0;
  // The cold records of these keys are about to be replaced or erased.
  virtual void BeforeRecordsChange(Keys keys) = 0;
};

}  // namespace cr::server
