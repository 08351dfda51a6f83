#include "share/owner/socket_file.hpp"

#include <unistd.h>

#include <filesystem>

#include "os/identity.hpp"

namespace pinyard::share {
namespace {

// A socket file outlives an owner that was killed. Anything else at the path is left alone.
Result<void> clear_abandoned_socket(const std::string& path) {
  struct stat found {};
  if (::lstat(path.c_str(), &found) != 0) return {};
  if (!S_ISSOCK(found.st_mode)) {
    return fail(Errc::invalid, Quoted{path}, " exists and is not a socket; choose another path");
  }
  const auto answer = os::connect_to(path, Deadline::now());
  if (answer || answer.error().code() != Errc::gone) {
    return fail(Errc::busy, "the socket ", Quoted{path}, " is in use; choose another path");
  }
  ::unlink(path.c_str());
  return {};
}

}  // namespace

SocketFile::~SocketFile() {
  struct stat found {};
  if (file_.st_ino != 0 && ::lstat(name_.c_str(), &found) == 0 && found.st_ino == file_.st_ino &&
      found.st_dev == file_.st_dev) {
    ::unlink(name_.c_str());
  }
}

Result<os::Socket> SocketFile::listen(const std::string& path, mode_t mode) {
  if (path.empty()) {
    name_ = concat("@pinyard-", Hex{os::random_word()});
  } else {
    std::error_code failure;
    name_ = std::filesystem::absolute(path, failure);
    if (failure) return system_failure(failure.value(), "cannot locate ", Quoted{path});
    PINYARD_TRY(clear_abandoned_socket(name_));
  }
  auto socket = os::Socket::open([this] { return os::listen_on(name_); });
  if (socket && !path.empty() &&
      (::lstat(name_.c_str(), &file_) != 0 || ::chmod(name_.c_str(), mode) != 0)) {
    return system_failure(errno, "cannot set the mode of ", Quoted{name_});
  }
  return socket;
}

}  // namespace pinyard::share
