// A descriptor that the library keeps without the application's knowledge. The application may
// close it and reuse the number, so it is closed only while it still names the same file.
#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <atomic>

#include "base/cancellation.hpp"

namespace pinyard::watch {

class KeptDescriptor {
 public:
  [[nodiscard]] int get() const noexcept { return number_.load(); }  // -1 if there is none

  // Comes before keep(). If it fails, close() could not recognise the file: do not keep it.
  [[nodiscard]] bool identify(int number) noexcept { return fstat(number, &file_) == 0; }
  void keep(int number) noexcept { number_.store(number); }

  void close() noexcept {
    const CancelDeferred deferred;
    const int number = number_.exchange(-1);
    struct stat now {};
    if (number < 0 || fstat(number, &now) != 0) return;
    if (now.st_dev == file_.st_dev && now.st_ino == file_.st_ino) ::close(number);
  }

 private:
  std::atomic<int> number_{-1};
  struct stat file_ {};
};

}  // namespace pinyard::watch
