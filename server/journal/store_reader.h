#pragma once

#include <functional>

#include "server/journal/store_format.h"

namespace cr::server {

// Gives `apply` the pages of an arc's checkpoint in order, until it returns false. Says whether all
// of them were read and applied. Blocks.
inline bool ReadPages(storage::Disk& disk, ArcId arc, const Manifest& manifest,
                      const std::function<bool(const Bytes&)>& apply) {
  if (manifest.pages == 0) return true;
  std::uint64_t applied = 0;
  const Status scanned = disk.Scan(storage::Space::kPages, PageKey(Raw(arc), manifest.generation),
                                   PageKey(Raw(arc), manifest.generation, manifest.pages),
                                   [&](std::string_view, const Result<Bytes>& page) {
                                     const bool good = page.ok() && apply(*page);
                                     applied += good ? 1 : 0;
                                     return good;
                                   });
  return scanned.ok() && applied == manifest.pages;
}

}  // namespace cr::server
