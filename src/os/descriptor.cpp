#include "os/descriptor.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <memory>

#include "base/failure.hpp"
#include "os/raw_syscall.hpp"

namespace pinyard::os {
namespace {

// Only the pages of the numbers in use take memory.
constinit std::array<std::atomic<std::uint32_t>, 65536> number_turns{};

bool has_turns(int fd) noexcept { return static_cast<std::size_t>(fd) < number_turns.size(); }

}  // namespace

std::uint32_t turn_of_number(int fd) noexcept {
  return has_turns(fd) ? number_turns[fd].load(std::memory_order_relaxed) : 0;
}

Descriptor::Descriptor(int fd) noexcept : fd_{std::max(fd, -1)} {
  if (fd >= 0 && fd <= STDERR_FILENO) {
    fd_ = ::fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    raw_syscall(SYS_close, fd);
  }
  if (has_turns(fd_)) number_turns[fd_].fetch_add(1, std::memory_order_relaxed);
}

void Descriptor::reset() noexcept {
  const CancelDeferred deferred;
  if (fd_ >= 0) ::close(release());
}

Result<Descriptor> make_event() noexcept {
  Descriptor event = make_descriptor([] { return ::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); });
  if (!event) return system_failure(errno, "cannot make an eventfd");
  return event;
}

bool raise_event(int event) noexcept {
  const eventfd_t one = 1;
  return raw_syscall(SYS_write, event, as_argument(&one), sizeof one) > 0;
}

void clear_event(int event) noexcept {
  eventfd_t count = 0;
  raw_syscall(SYS_read, event, as_argument(&count), sizeof count);
}

Result<Descriptor> open_file(std::string_view path, int flags, mode_t mode) {
  if (path.find('\0') != std::string_view::npos) {
    return fail(Errc::invalid, "the path ", Quoted{path}, " contains a null byte");
  }
  const std::string name{path};
  Descriptor file = make_descriptor(
      [&] { return TEMP_FAILURE_RETRY(::open(name.c_str(), flags | O_CLOEXEC | O_NOCTTY, mode)); });
  if (!file) return system_failure(errno, "cannot open ", Quoted{path});
  return file;
}

Result<Descriptor> duplicate(int fd) noexcept {
  Descriptor copy{::fcntl(fd, F_DUPFD_CLOEXEC, 3)};
  if (!copy) return system_failure(errno, "cannot duplicate descriptor ", fd);
  return copy;
}

Result<Descriptor> reopen(int fd, int flags) {
  return open_file(concat("/proc/thread-self/fd/", fd), flags);
}

Result<Descriptor> make_memfd(const char* name, std::size_t size, unsigned flags) noexcept {
  Descriptor file = make_descriptor(
      [&] { return ::memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING | flags); });
  if (!file) return system_failure(errno, "cannot make ", Size{size}, " of shared memory");
  PINYARD_TRY(resize_file(file.get(), size));
  return file;
}

Result<Descriptor> sealed_memfd(const char* name, std::size_t size, unsigned flags) noexcept {
  auto file = make_memfd(name, size, flags);
  PINYARD_TRY(file);
  if (::fcntl(file->get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return system_failure(errno, "cannot seal shared memory");
  }
  return file;
}

Result<void> resize_file(int fd, std::size_t size) noexcept {
  if (rlimit limit{}; ::getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur) {
    return fail_native(Errc::exhausted, EFBIG, Size{size}, " exceed the limit of ",
                       Size{limit.rlim_cur}, " on a file's size; raise ulimit -f");
  }
  if (TEMP_FAILURE_RETRY(::ftruncate(fd, static_cast<off_t>(size))) == 0) return {};
  return system_failure(errno, "cannot make a file of ", Size{size});
}

Result<std::size_t> file_size(int fd) noexcept {
  struct stat status {};
  if (::fstat(fd, &status) != 0) return system_failure(errno, "cannot examine descriptor ", fd);
  return static_cast<std::size_t>(status.st_size);
}

Result<std::string> read_file(std::string_view path, std::size_t limit) {
  const CancelDeferred deferred;
  auto file = open_file(path, O_RDONLY);
  PINYARD_TRY(file);
  std::string text;
  while (text.size() <= limit) {
    char piece[4096];
    const ssize_t count = TEMP_FAILURE_RETRY(::read(file->get(), piece, sizeof piece));
    if (count < 0) return system_failure(errno, "cannot read ", Quoted{path});
    if (count == 0) return text;
    text.append(piece, static_cast<std::size_t>(count));
  }
  return fail(Errc::invalid, Quoted{path}, " is longer than the limit of ", Size{limit});
}

Result<std::vector<std::string>> list_folder(std::string_view path) {
  auto folder = open_file(path, O_RDONLY | O_DIRECTORY);
  PINYARD_TRY(folder);
  const std::unique_ptr<DIR, int (*)(DIR*)> entries{::fdopendir(folder->get()), ::closedir};
  if (!entries) return system_failure(errno, "cannot list ", Quoted{path});
  folder->release();
  std::vector<std::string> names;
  for (;;) {
    errno = 0;
    const dirent* entry = ::readdir(entries.get());
    if (entry == nullptr) break;
    if (const std::string_view name = entry->d_name; name != "." && name != "..") {
      names.emplace_back(name);
    }
  }
  if (errno != 0) return system_failure(errno, "cannot list ", Quoted{path});
  return names;
}

}  // namespace pinyard::os
