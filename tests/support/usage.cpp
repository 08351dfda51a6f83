#include "support/usage.hpp"

#include <dirent.h>

#include <algorithm>
#include <string>

#include "base/format.hpp"
#include "os/descriptor.hpp"

namespace pinyard::test {
namespace {

std::size_t entries_in(const char* folder) {
  DIR* listing = ::opendir(folder);
  std::size_t count = 0;
  while (const dirent* entry = ::readdir(listing)) count += entry->d_name[0] != '.' ? 1 : 0;
  ::closedir(listing);
  return count;
}

}  // namespace

std::size_t status_bytes(std::string_view field) {
  const std::string status = os::read_file("/proc/self/status", SIZE_MAX).value();
  const std::string label = concat("\n", field, ":");
  return std::stoul(status.substr(status.find(label)).substr(label.size())) * 1024;
}

std::size_t descriptor_count() { return entries_in("/proc/self/fd") - 1; }

std::size_t mapping_count() {
  const std::string maps = os::read_file("/proc/self/maps", SIZE_MAX).value();
  return static_cast<std::size_t>(std::count(maps.begin(), maps.end(), '\n'));
}

std::size_t thread_count() { return entries_in("/proc/self/task"); }

}  // namespace pinyard::test
