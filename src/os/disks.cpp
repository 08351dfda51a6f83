#include "os/disks.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "base/arithmetic.hpp"
#include "base/failure.hpp"
#include "os/descriptor.hpp"

namespace pinyard::os {
namespace {

constexpr std::size_t longest_disk_table = 16 * MiB;

// Whether the test holds for that column of any line, counted from 0.
template <class Test>
bool any_in_column(std::string_view table, unsigned column, Test test) noexcept {
  while (!table.empty()) {
    std::string_view line = table.substr(0, table.find('\n'));
    table.remove_prefix(std::min(line.size() + 1, table.size()));
    std::string_view word;
    for (unsigned index = 0; index <= column; ++index) {
      line.remove_prefix(std::min(line.find_first_not_of(' '), line.size()));
      word = line.substr(0, line.find(' '));
      line.remove_prefix(word.size());
    }
    if (test(word)) return true;
  }
  return false;
}

Result<bool> look_at_disk_counters() {
  const auto mounts = read_file("/proc/self/mounts", longest_disk_table);
  PINYARD_TRY(mounts);
  const auto disks = list_folder("/sys/block");
  PINYARD_TRY(disks);
  // A device without a request queue is memory, or lies on others that have one.
  const auto is_uncounted = [](const std::string& disk) {
    const std::string folder = "/sys/block/" + disk;
    return ::access((folder + "/mq").c_str(), F_OK) == 0 &&
           read_file(folder + "/queue/iostats", 16).value_or("") != "1\n";
  };
  // A read that a cgroup's limit holds back has reached no disk yet.
  const bool is_throttled = !read_file("/sys/fs/cgroup/io.max", MiB).value_or("").empty();
  return !is_throttled && !disks->empty() && ::access("/proc/diskstats", R_OK) == 0 &&
         !lists_remote_file_system(*mounts) && std::ranges::none_of(*disks, is_uncounted);
}

}  // namespace

bool lists_busy_disk(std::string_view diskstats) noexcept {
  return any_in_column(diskstats, 11, [](std::string_view in_flight) { return in_flight != "0"; });
}

bool lists_remote_file_system(std::string_view mounts) noexcept {
  static constexpr auto remote = std::to_array<std::string_view>(
      {"9p", "afs", "beegfs", "ceph", "cifs", "fuse", "fuseblk", "gpfs", "lustre", "nfs", "nfs4",
       "panfs", "pvfs2", "smb3", "virtiofs", "wekafs"});
  return any_in_column(mounts, 2, [](std::string_view type) {
    return std::ranges::count(remote, type.substr(0, type.find('.'))) != 0;
  });
}

bool disks_are_busy() noexcept {
  const auto table = guarded([] { return read_file("/proc/diskstats", longest_disk_table); });
  return table ? lists_busy_disk(*table) : table.error().native() != ENOENT;
}

bool disks_count_all_reads() noexcept { return guarded(look_at_disk_counters).value_or(false); }

}  // namespace pinyard::os
