#pragma once

#include <string>

#include "learn/formats/parser.h"
#include "learn/reading/profile.h"

// What the columns of a new model are taken for.
namespace cr::learn {

// pandas writes its row numbers under no name, and reads them back as "Unnamed: 0".
inline bool IsNameless(const std::string& name) {
  return name.empty() || name.starts_with("Unnamed: ");
}

// Gives a role to each column but the label.
void InferRoles(const InputOptions& options, const Profile& profile, TableLayout& layout);

// Returns the label of a file with no header: its first or last column, whichever has two classes.
// Throws InvalidArgument, starting with `file`, if both or neither do.
std::size_t GuessLabel(const InputOptions& options, const Profile& profile,
                       const TableLayout& layout, const std::string& file);

}  // namespace cr::learn
