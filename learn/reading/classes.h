#pragma once

#include <vector>

#include "learn/reading/reader.h"

namespace cr::learn {

// Gives a new model its two classes, if the labels are not the usual ones, and leaves the rows
// unread. `reader` was made from `inputs` and `options`. The greater number, or the later name in
// the alphabet, is the positive class. A file whose first rows have one class is read on until the
// other comes.
void FindClasses(Reader& reader, const std::vector<Input>& inputs, const ReadOptions& options);

// Tells which class the model's probabilities are of, if it has classes of its own.
void DescribeClasses(const Schema& schema, const NoticeCallback& notice);

}  // namespace cr::learn
