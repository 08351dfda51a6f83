// What the kernel tells of the reads and writes that the machine's disks have in flight.
#pragma once

#include <string_view>

namespace pinyard::os {

// Whether any block device has a request in flight. Also true if /proc/diskstats fails to be read
// this time; false if there is no such file.
bool disks_are_busy() noexcept;

// Whether each direct read of a file shows there. Not if a disk's counters are off, the container's
// reads are throttled, or a network or FUSE file system is mounted. Reads a file for each disk.
bool disks_count_all_reads() noexcept;

// The same questions, of the text of /proc/diskstats and of /proc/self/mounts.
bool lists_busy_disk(std::string_view diskstats) noexcept;
bool lists_remote_file_system(std::string_view mounts) noexcept;

}  // namespace pinyard::os
