// The name that an endpoint listens under, and the file behind it if it has one.
#pragma once

#include <sys/stat.h>

#include <string>

#include "os/listener.hpp"

namespace pinyard::share {

class SocketFile {
 public:
  SocketFile() noexcept = default;
  SocketFile(const SocketFile&) = delete;
  SocketFile& operator=(const SocketFile&) = delete;
  ~SocketFile();

  // Without a path it takes an abstract name, which leaves no file behind.
  Result<os::Socket> listen(const std::string& path, mode_t mode);
  const std::string& name() const noexcept { return name_; }

 private:
  std::string name_;
  struct stat file_ {};  // once it is ours
};

}  // namespace pinyard::share
