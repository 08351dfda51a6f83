// Keeps a second pool from a path while the first has members, after a cleaner has removed its file
// or somebody has replaced it.
//
// Each member locks one byte of the file's folder: the path picks a range, and the file's inode a
// byte in it. It does the same in the top folder of the mount, in case the folder is removed too.
#pragma once

#include <string>
#include <vector>

#include "os/kept_descriptor.hpp"

namespace pinyard::pool {

class PathClaim {
 public:
  // Empty if the path does not name the file. A folder that cannot be locked is passed over.
  static Result<PathClaim> take(const std::string& path, int file);

  explicit operator bool() const noexcept { return is_taken_; }

 private:
  bool is_taken_ = false;
  std::vector<os::UnsharedDescriptor> folders_;
};

// busy: a file that is no longer at this path has members.
Result<void> check_no_earlier_pool(const std::string& path);

// stale: the path no longer names the file.
Result<void> check_path_names(const std::string& path, int file) noexcept;

}  // namespace pinyard::pool
