#include "learn/chunks/folder_watch.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <string_view>
#include <utility>

#include <absl/strings/ascii.h>
#include <chainring/error.h>
#include <fmt/core.h>

#include "learn/text/text.h"

namespace cr::learn {
namespace {

using chainring::InvalidArgument;

// What editors, browsers, copiers and log shippers call a file that is not data, or not yet.
bool IsTemporary(const std::string& name) {
  constexpr std::array<std::string_view, 12> kEndings = {
      "~",         ".tmp",        ".temp",       ".part",      ".partial", ".filepart",
      ".download", ".crdownload", ".inprogress", "._copying_", ".swp",     ".lock"};
  const std::string lower = absl::AsciiStrToLower(name);
  return lower.find_first_of("._~#") == 0 || lower.find(".tmp.") != std::string::npos ||
         lower.find(".tmp-") != std::string::npos ||
         std::any_of(kEndings.begin(), kEndings.end(),
                     [&](std::string_view ending) { return lower.ends_with(ending); });
}

}  // namespace

void FolderWatch::CheckFolders(std::span<const std::string> folders) {
  for (const std::string& folder : folders) {
    struct stat status = {};
    if (folder != "-" &&
        (stat(folder.c_str(), &status) != 0 || access(folder.c_str(), R_OK) != 0)) {
      throw InvalidArgument(CannotRead(Printable(folder), errno));
    }
    if (S_ISDIR(status.st_mode)) continue;
    throw InvalidArgument(fmt::format(
        "--follow takes folders, and {} is none; for a file that grows, use tail -F FILE | "
        "chainring train -",
        Printable(folder)));
  }
}

FolderWatch::FolderWatch(std::vector<std::string> folders, Clock::duration settle,
                         CutOptions cutting, NoticeCallback notice)
    : folders_(std::move(folders)),
      settle_(settle),
      cutting_(std::move(cutting)),
      notice_(std::move(notice)) {}

std::vector<CutFilePtr> FolderWatch::Scan(Clock::time_point now) {
  ++scans_;
  missed_ = false;
  const std::string earlier_trouble = std::exchange(trouble_, "");
  for (const std::string& folder : folders_) List(folder, "", now);
  if (!trouble_.empty() && trouble_ != earlier_trouble) Warn(trouble_ + "; trying on");

  std::vector<CutFilePtr> fresh;
  for (auto at = entries_.begin(); at != entries_.end();) {
    auto& [path, entry] = *at;
    if (entry.scan != scans_) {
      Retire(entry);
      at = entries_.erase(at);
      continue;
    }
    const bool settled = !entry.cut && entry.stamp.bytes > 0 && now - entry.since >= settle_;
    if (settled && Complete(path, entry)) fresh.push_back(entry.cut);
    ++at;
  }
  std::sort(fresh.begin(), fresh.end(), [](const CutFilePtr& a, const CutFilePtr& b) {
    return strverscmp(a->path.c_str(), b->path.c_str()) < 0;
  });
  return fresh;
}

void FolderWatch::List(const std::string& folder, const std::string& prefix,
                       Clock::time_point now) {
  std::error_code error;
  for (std::filesystem::directory_iterator it(folder, error), end; !error && it != end;
       it.increment(error)) {
    const std::string& path = it->path().native();
    const std::string name = it->path().filename();
    struct stat status = {};
    if (IsTemporary(name) || stat(path.c_str(), &status) != 0) continue;
    std::error_code ignored;
    // A link to a folder may lead in a circle.
    if (S_ISDIR(status.st_mode) && !it->is_symlink(ignored)) List(path, prefix + name + "/", now);
    if (!S_ISREG(status.st_mode)) continue;
    const Stamp stamp{status.st_size, status.st_mtim.tv_sec % 1'000'000'000 * 1'000'000'000 +
                                          status.st_mtim.tv_nsec};
    Entry& entry = entries_[path];
    entry.scan = scans_;
    if (std::exchange(entry.stamp, stamp) == stamp) continue;
    Retire(entry);
    entry.label = prefix + name;
    entry.since = now;
  }
  const bool subfolder_gone = !prefix.empty() && error == std::errc::no_such_file_or_directory;
  if (!error || subfolder_gone) return;
  trouble_ = CannotRead(Printable(folder), error.value());
  if (prefix.empty() || error != std::errc::permission_denied) missed_ = true;
}

bool FolderWatch::Complete(const std::string& path, Entry& entry) {
  try {
    const OpenFile file(path);
    if (file.HasWriter() || std::cmp_not_equal(file.size(), entry.stamp.bytes)) return false;
    entry.cut = Cut(file, path, entry.label, cutting_);
  } catch (const chainring::Error& error) {
    if (!std::exchange(entry.warned, true)) {
      ++unreadable_;
      Warn(fmt::format("passing over a file for now: {}", error.what()));
    }
    return false;
  }
  by_id_.emplace(entry.cut->id, entry.cut);
  by_id_.emplace(entry.cut->old_id, entry.cut);
  if (!entry.earlier_id.empty() && entry.earlier_id != entry.cut->id) {
    Warn(Printable(path) +
         " has changed since it was taken, and is learned again from its start; write files under "
         "a temporary name, or raise --settle");
  }
  return true;
}

void FolderWatch::Retire(Entry& entry) {
  if (!entry.cut) return;
  for (const std::string* id : {&entry.cut->id, &entry.cut->old_id}) {
    auto at = by_id_.lower_bound(*id);
    while (at->second != entry.cut) ++at;
    by_id_.erase(at);
  }
  entry.earlier_id = std::exchange(entry.cut, nullptr)->id;
  ++gone_;
}

CutFilePtr FolderWatch::Find(const std::string& id) const {
  const auto found = by_id_.find(id);
  return found == by_id_.end() ? nullptr : found->second;
}

std::vector<std::string> FolderWatch::Ids() const {
  std::vector<std::string> ids;
  if (missed_) return ids;
  for (const auto& [path, entry] : entries_) {
    try {
      const CutFilePtr cut =
          entry.cut ? entry.cut : Cut(OpenFile(path), path, entry.label, cutting_);
      ids.insert(ids.end(), {cut->id, cut->old_id});
    } catch (const chainring::Error&) {
      continue;  // It is gone, or nobody can have read it.
    }
  }
  return ids;
}

void FolderWatch::Warn(const std::string& line) const {
  if (notice_) notice_(line);
}

}  // namespace cr::learn
