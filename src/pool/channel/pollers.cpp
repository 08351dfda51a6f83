#include "pool/channel/pollers.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <string>
#include <string_view>

#include "base/failure.hpp"
#include "os/raw_syscall.hpp"
#include "pool/member/event_count.hpp"

namespace pinyard::pool {
namespace {

// The pid may be another's by now, or of another namespace. So the file is only named, with O_PATH,
// until it has proved to be that very pipe. Opened for reading too, it raises no SIGPIPE.
Result<os::Descriptor> open_pipe(std::int32_t pid, std::int32_t fd, std::uint32_t inode) {
  const Result<os::Descriptor> named = os::open_file(concat("/proc/", pid, "/fd/", fd), O_PATH);
  PINYARD_TRY(named);
  std::array<char, 32> link{};
  const std::string path = concat("/proc/self/fd/", named->get());
  if (::readlink(path.c_str(), link.data(), link.size() - 1) < 0 ||
      link.data() != concat("pipe:[", inode, "]")) {
    return Error::literal(Errc::gone, "this is not the receiver's pipe");
  }
  return os::reopen(named->get(), O_RDWR | O_NONBLOCK);
}

}  // namespace

// A pipe that is too full for it is readable already.
void write_byte(int pipe) noexcept { os::raw_syscall(SYS_write, pipe, os::as_argument("!"), 1); }

// If we die or stop between the claim and the write, the receiver's thread makes up for it.
void PollerPipes::raise_armed(const Ring& ring) noexcept {
  Channel& channel = ring.channel();
  std::uint32_t armed = channel.armed_pollers.load();
  // The count of armings fails the claim if a receiver has taken our block and armed anew.
  do {
    if ((armed & all_pollers) == 0 || ring.empty()) return;
  } while (!channel.armed_pollers.compare_exchange_weak(armed, armed & ~all_pollers));

  bool reached_all = (armed & unlisted_pollers) == 0;
  const Lock lock{mutex_};
  for (unsigned index = 0; index < poller_limit; ++index) {
    if ((armed >> index & 1) != 0) reached_all &= write_to(channel.pollers[index], pipes_[index]);
  }
  if (!reached_all) EventCount{channel.poll_event}.notify();
}

bool PollerPipes::write_to(const Poller& poller, Pipe& pipe) noexcept {
  const std::tuple address{poller.pid.get(), poller.fd.get(), poller.inode.get()};
  if (pipe.address != address) {
    pipe.address = address;
    pipe.file = guarded([&] { return std::apply(open_pipe, address); }).value_or(os::Descriptor{});
  }
  if (pipe.file) write_byte(pipe.file.get());
  return static_cast<bool>(pipe.file);
}

}  // namespace pinyard::pool
