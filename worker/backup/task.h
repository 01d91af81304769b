#pragma once

#include <functional>
#include <string>
#include <string_view>

#include <chainring/backup.h>
#include <chainring/error.h>

namespace cr::backup {

// How the caller spells its options, so that an error's remedy can be followed as written.
struct OptionNames {
  std::string_view tables = "`tables`";
  std::string_view new_name = "`new_name`";
  std::string_view since = "`since`";
  std::string_view merge = "`merge`";
  std::string_view replace = "`replace`";
};

// What one snapshot, restore, export or import knows of its caller.
struct Task {
  void Report(const chainring::TransferProgress& progress) const;
  void Note(const std::string& remark) const;
  // The client's waits heed `interrupted` by themselves. Work on files must call this now and then.
  void ThrowIfInterrupted() const;
  // Throws `error` again, followed by what became of the work, as in "...; nothing was restored".
  // The error keeps its class, except that InvalidArgument becomes Error: the work had begun.
  [[noreturn]] void Fail(const std::exception& error, std::string_view outcome) const;

  chainring::TransferObserver observer;
  std::function<bool()> interrupted;  // As in ConnectOptions. It may be empty.
  OptionNames option_names;
};

}  // namespace cr::backup
