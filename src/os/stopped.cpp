#include "os/stopped.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/failure.hpp"
#include "os/descriptor.hpp"
#include "os/futex.hpp"

namespace pinyard::os {
namespace {

// /proc may have been mounted for another pid namespace, where the numbers mean other processes.
bool proc_has_our_pids() {
  std::array<char, 16> link{};
  return ::readlink("/proc/self", link.data(), link.size() - 1) > 0 &&
         link.data() == concat(::getpid());
}

bool shows_as_stopped(pid_t pid) {
  const std::string folder = concat("/proc/", pid, "/task/");
  const auto threads = list_folder(folder);
  return threads && !threads->empty() && std::ranges::all_of(*threads, [&](const auto& thread) {
           // "PID (NAME) STATE ...". A main thread that has exited before the others is a zombie.
           const std::string stat = read_file(folder + thread + "/stat", 4096).value_or("");
           const std::size_t name_end = stat.rfind(") ");
           return name_end != std::string::npos &&
                  (stat[name_end + 2] == 'T' || stat[name_end + 2] == 'Z');
         });
}

}  // namespace

// A thread shows as stopped a moment before it leaves its processor, hence the second look.
bool is_stopped(pid_t pid) noexcept {
  const auto look_twice = [pid]() -> Result<bool> {
    if (!shows_as_stopped(pid) || !proc_has_our_pids()) return false;
    sleep_for(std::chrono::microseconds{200});
    return shows_as_stopped(pid);
  };
  return pid > 0 && guarded(look_twice).value_or(false);
}

}  // namespace pinyard::os
