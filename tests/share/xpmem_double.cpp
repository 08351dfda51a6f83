// A segment is a pipe that its owner holds open, and that holds its description. Its id has the
// owner's pid, a count, and the descriptor.
#include "xpmem_double.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <cinttypes>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <string>
#include <thread>

#include "backends/xpmem/library.hpp"
#include "os/raw_syscall.hpp"

namespace {

using pinyard::backends::xpmem::Id;
using pinyard::backends::xpmem::Place;

constexpr std::uintptr_t task_size = std::uintptr_t{1} << 56U;

struct Description {
  Id id = -1;
  std::uintptr_t address = 0;
  std::size_t size = 0;
};

struct Segment {
  int pipe = -1;  // its writing end
  std::size_t size = 0;
};

struct Permit {
  Description of;
  std::string process;  // "/proc/PID"
  int segment = -1;     // hangs up when the owner removes it or ends
  int released = ::eventfd(0, EFD_CLOEXEC);
  std::map<std::uintptr_t, std::size_t> attachments;
  std::thread watchdog;
};

struct Driver {
  std::mutex mutex;
  std::map<Id, Segment> segments;
  Id last_segment = 0;
  std::map<Id, Permit> permits;
  Id last_permit = 0;
  int empty_file = ::memfd_create("xpmem-double", MFD_CLOEXEC);
};

Driver* driver = nullptr;

// A child inherits neither segments nor attachments.
void start_afresh() {
  if (driver != nullptr) {
    for (const auto& [id, segment] : driver->segments) ::close(segment.pipe);
    xpmem_double().segment_bytes = 0;
  }
  driver = new Driver;
}

[[gnu::constructor]] void load() {
  start_afresh();
  ::pthread_atfork(nullptr, nullptr, start_afresh);
}

int refuse(int number) {
  errno = number;
  return -1;
}

// A raw call, because a sanitizer would take it for a write to the range.
long map_file(std::uintptr_t at, std::size_t size, int protection, int file, std::size_t offset) {
  return pinyard::os::raw_syscall(SYS_mmap, static_cast<long>(at), static_cast<long>(size),
                                  protection, MAP_SHARED | MAP_FIXED, file,
                                  static_cast<long>(offset));
}

void make_missing(std::uintptr_t at, std::size_t size) {
  map_file(at, size, PROT_READ | PROT_WRITE, driver->empty_file, 0);
}

void watch_owner(Permit& permit) {
  pollfd events[] = {{permit.segment, 0, 0}, {permit.released, POLLIN, 0}};
  while (::poll(events, 2, -1) <= 0) {
  }
  const std::lock_guard lock{driver->mutex};
  for (const auto& [at, size] : permit.attachments) make_missing(at, size);
}

int open_owners_file(const Permit& permit, ino_t inode) {
  std::error_code gone;
  for (std::filesystem::directory_iterator entry{permit.process + "/fd", gone}, end; entry != end;
       entry.increment(gone)) {
    struct stat file {};
    if (::stat(entry->path().c_str(), &file) == 0 && S_ISREG(file.st_mode) &&
        file.st_ino == inode) {
      return ::open(entry->path().c_str(), O_RDWR | O_CLOEXEC);
    }
  }
  return -1;
}

void show_shared_mappings(const Permit& permit, std::uintptr_t remote, std::size_t size,
                          std::uintptr_t local) {
  std::ifstream maps{permit.process + "/maps"};
  for (std::string line; std::getline(maps, line);) {
    std::uintptr_t begin = 0;
    std::uintptr_t end = 0;
    std::size_t offset = 0;
    ino_t inode = 0;
    char rights[5] = {};
    std::sscanf(line.c_str(), "%" SCNxPTR "-%" SCNxPTR " %4s %zx %*s %lu", &begin, &end, rights,
                &offset, &inode);
    const std::uintptr_t first = std::max(begin, remote);
    const std::uintptr_t last = std::min(end, remote + size);
    if (first >= last || rights[3] != 's') continue;
    const int file = open_owners_file(permit, inode);
    if (file < 0) continue;
    for (const int protection : {PROT_READ | PROT_WRITE, PROT_READ}) {
      const std::uintptr_t at = local + (first - remote);
      if (map_file(at, last - first, protection, file, offset + (first - begin)) > 0) break;
    }
    ::close(file);
  }
}

// Leaves the description in the pipe, for other borrowers.
Description peek(int pipe) {
  Description found;
  int copy[2];
  if (::pipe2(copy, O_CLOEXEC) != 0) return found;
  if (::tee(pipe, copy[1], sizeof found, SPLICE_F_NONBLOCK) != sizeof found ||
      ::read(copy[0], &found, sizeof found) != sizeof found) {
    found = {};
  }
  ::close(copy[0]);
  ::close(copy[1]);
  return found;
}

bool has_ended(const Permit& permit) {
  pollfd event{permit.segment, 0, 0};
  return ::poll(&event, 1, 0) > 0;
}

}  // namespace

XpmemCalls& xpmem_double() {
  static constinit XpmemCalls controls;
  return controls;
}

extern "C" {

int xpmem_version() { return 0x27004; }

Id xpmem_make(void* address, std::size_t size, int permit_type, void* permit_value) {
  const auto mode = reinterpret_cast<std::uintptr_t>(permit_value);
  if (xpmem_double().make_error != 0) return refuse(xpmem_double().make_error);
  const auto begin = reinterpret_cast<std::uintptr_t>(address);
  if (size == SIZE_MAX) size = task_size - begin;
  if (permit_type != 1 || mode > 0777 || size == 0 || begin + size > task_size ||
      (begin | size) % ::getpagesize() != 0) {
    return refuse(EINVAL);
  }
  xpmem_double().last_mode = mode;
  int ends[2];
  if (::pipe2(ends, O_CLOEXEC) != 0) return -1;
  const std::lock_guard lock{driver->mutex};
  const Description made{Id{::getpid()} << 40 | (++driver->last_segment & 0xfffff) << 20 | ends[1],
                         begin, size};
  if (::write(ends[1], &made, sizeof made) != sizeof made) std::abort();
  ::close(ends[0]);
  driver->segments[made.id] = {ends[1], size};
  xpmem_double().segment_bytes += size;
  return made.id;
}

int xpmem_remove(Id segment) {
  const std::lock_guard lock{driver->mutex};
  const auto removed = driver->segments.extract(segment);
  if (!removed) return ++xpmem_double().misuses, refuse(EACCES);
  xpmem_double().segment_bytes -= removed.mapped().size;
  return ::close(removed.mapped().pipe);
}

Id xpmem_get(Id segment, int flags, int permit_type, void*) {
  if (permit_type != 1 || flags != 2) return refuse(flags == 1 ? EACCES : EINVAL);
  const std::string process = "/proc/" + std::to_string(segment >> 40);
  const std::string pipe = process + "/fd/" + std::to_string(segment & 0xfffff);
  const int reader = ::open(pipe.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (reader < 0) return -1;  // ENOENT when it has gone, and EACCES for another user
  const Description found = peek(reader);
  if (found.id != segment) return ::close(reader), refuse(ENOENT);

  const std::lock_guard lock{driver->mutex};
  Permit& permit = driver->permits[++driver->last_permit];
  permit.of = found;
  permit.process = process;
  permit.segment = reader;
  permit.watchdog = std::thread{watch_owner, std::ref(permit)};
  ++xpmem_double().permits;
  return driver->last_permit;
}

int xpmem_release(Id id) {
  std::unique_lock lock{driver->mutex};
  auto released = driver->permits.extract(id);
  lock.unlock();
  if (!released) return refuse(ENOENT);
  Permit& permit = released.mapped();
  ::eventfd_write(permit.released, 1);
  permit.watchdog.join();
  if (!permit.attachments.empty()) ++xpmem_double().misuses;
  ::close(permit.segment);
  ::close(permit.released);
  --xpmem_double().permits;
  return 0;
}

void* xpmem_attach(Place place, std::size_t size, void*) {
  const auto failure = [](int number) { return refuse(number), MAP_FAILED; };
  const auto offset = static_cast<std::uintptr_t>(place.offset);
  ++xpmem_double().attach_calls;
  if (size == 0 || offset % ::getpagesize() != 0) return failure(EINVAL);
  if (size > xpmem_double().largest_attachment) return failure(EINVAL);

  const std::lock_guard lock{driver->mutex};
  const auto found = driver->permits.find(place.permit);
  if (found == driver->permits.end() || has_ended(found->second)) return failure(ENOENT);
  const Description& segment = found->second.of;
  if (offset > segment.size || size > segment.size - offset) return failure(EINVAL);
  const std::uintptr_t remote = segment.address + offset;
  void* base = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, driver->empty_file, 0);
  if (base == MAP_FAILED) return base;
  show_shared_mappings(found->second, remote, size, reinterpret_cast<std::uintptr_t>(base));
  ::madvise(base, size, MADV_DONTFORK);
  found->second.attachments[reinterpret_cast<std::uintptr_t>(base)] = size;
  xpmem_double().last_offset = remote;
  xpmem_double().last_size = size;
  ++xpmem_double().attachments;
  return base;
}

int xpmem_detach(void* address) {
  const std::lock_guard lock{driver->mutex};
  for (auto& [id, permit] : driver->permits) {
    if (const auto gone = permit.attachments.extract(reinterpret_cast<std::uintptr_t>(address))) {
      --xpmem_double().attachments;
      return ::munmap(address, gone.mapped());
    }
  }
  ++xpmem_double().misuses;
  return 0;
}

}  // extern "C"
