#include "support/usage.hpp"

#include <dirent.h>
#include <sys/stat.h>

#include <algorithm>
#include <string>

#include "base/format.hpp"
#include "base/sanitizers.hpp"
#include "os/descriptor.hpp"

namespace pinyard::test {
namespace {

template <class Counts>
std::size_t entries_in(const char* folder, Counts counts) {
  DIR* listing = ::opendir(folder);
  std::size_t count = 0;
  while (const dirent* entry = ::readdir(listing)) {
    if (entry->d_name[0] != '.' && counts(entry->d_name)) ++count;
  }
  ::closedir(listing);
  return count;
}

// UBSan probes memory through a pipe that lasts a moment, on any thread. The library opens none.
bool is_not_the_sanitizers(const char* descriptor) {
  if (!under_asan) return true;
  struct stat file {};
  return ::fstat(std::stoi(descriptor), &file) == 0 && !S_ISFIFO(file.st_mode);
}

bool is_awake(const char* thread) {
  const auto status = os::read_file(concat("/proc/self/task/", thread, "/status"), SIZE_MAX);
  return status && status->find("\nState:\tS") == std::string::npos;
}

}  // namespace

std::size_t status_bytes(std::string_view field) {
  const std::string status = os::read_file("/proc/self/status", SIZE_MAX).value();
  const std::string label = concat("\n", field, ":");
  return std::stoul(status.substr(status.find(label)).substr(label.size())) * 1024;
}

std::size_t descriptor_count() { return entries_in("/proc/self/fd", is_not_the_sanitizers) - 1; }

std::size_t mapping_count() {
  const std::string maps = os::read_file("/proc/self/maps", SIZE_MAX).value();
  return static_cast<std::size_t>(std::count(maps.begin(), maps.end(), '\n'));
}

std::size_t thread_count() {
  return entries_in("/proc/self/task", [](const char*) { return true; });
}

std::size_t awake_thread_count() { return entries_in("/proc/self/task", is_awake); }

}  // namespace pinyard::test
