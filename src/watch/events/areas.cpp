#include "watch/events/areas.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <cerrno>
#include <charconv>

#include "os/mapping.hpp"
#include "os/standard_fds.hpp"
#include "watch/events/kernel.hpp"

namespace pinyard::watch {
namespace {

constexpr std::string_view anonymous_hugetlb = "/anon_hugepage (deleted)";
constexpr std::string_view memfd_prefix = "/memfd:";

// The kernel's struct procmap_query, which older headers lack.
struct AreaQuery {
  std::uint64_t size = sizeof(AreaQuery);
  std::uint64_t flags = 0x10;  // the covering area, or else the next
  std::uint64_t address = 0;
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
  std::uint64_t rights = 0;
  std::uint64_t page_size = 0;
  std::uint64_t offset = 0;
  std::uint64_t inode = 0;
  std::uint32_t device_major = 0;
  std::uint32_t device_minor = 0;
  std::uint32_t name_size = 0;
  std::uint32_t build_id_size = 0;
  std::uint64_t name = 0;
  std::uint64_t build_id = 0;

  static constexpr std::uint64_t writable = 2;
  static constexpr std::uint64_t shared = 8;

  long ask(int descriptor) noexcept {
    return kernel(SYS_ioctl, descriptor, _IOWR('f', 17, AreaQuery), this);
  }
};

int open_maps() noexcept {
  // Unlike /proc/self, this still works after the main thread has ended.
  const char* path = "/proc/thread-self/maps";
  const os::StandardFdsReserved reserved;
  return static_cast<int>(kernel(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC));
}

bool name_begins_with(int descriptor, std::uintptr_t address, std::string_view prefix) noexcept {
  std::array<char, 288> name{};  // enough for any memfd's
  AreaQuery query{.address = address,
                  .name_size = name.size(),
                  .name = reinterpret_cast<std::uintptr_t>(name.data())};
  return query.ask(descriptor) == 0 && std::string_view{name.data()}.starts_with(prefix);
}

Area area_from(const AreaQuery& query, int descriptor) noexcept {
  const bool has_file = query.inode != 0 || query.device_major != 0 || query.device_minor != 0;
  const bool huge = query.page_size > os::page_size();
  const bool shared = (query.rights & AreaQuery::shared) != 0;
  return {.range = {query.begin, query.end},
          .writable = (query.rights & AreaQuery::writable) != 0,
          .private_anonymous =
              !shared &&
              (!has_file || (huge && name_begins_with(descriptor, query.begin, anonymous_hugetlb))),
          .shared_memfd = shared && name_begins_with(descriptor, query.begin, memfd_prefix),
          .device = makedev(query.device_major, query.device_minor),
          .inode = query.inode};
}

std::string_view take_field(std::string_view& line, char separator = ' ') noexcept {
  const std::string_view field(line.data(), std::min(line.find(separator), line.size()));
  line.remove_prefix(std::min(line.find_first_not_of(separator, field.size()), line.size()));
  return field;
}

std::uint64_t number_in(std::string_view text, int base) noexcept {
  std::uint64_t value = 0;
  std::from_chars(text.data(), text.data() + text.size(), value, base);
  return value;
}

// "begin-end rights offset device inode   name"
Area area_from(std::string_view line) noexcept {
  const std::uintptr_t begin = number_in(take_field(line, '-'), 16);
  const std::uintptr_t end = number_in(take_field(line), 16);
  const std::string_view rights = take_field(line);
  take_field(line);
  const auto major = static_cast<unsigned>(number_in(take_field(line, ':'), 16));
  const auto minor = static_cast<unsigned>(number_in(take_field(line), 16));
  const std::uint64_t inode = number_in(take_field(line), 10);
  const bool has_file = inode != 0 || major != 0 || minor != 0;
  return {.range = {begin, end},
          .writable = rights.find('w') != std::string_view::npos,
          .private_anonymous = rights.ends_with('p') && (!has_file || line == anonymous_hugetlb),
          .shared_memfd = rights.ends_with('s') && line.starts_with(memfd_prefix),
          .device = makedev(major, minor),
          .inode = inode};
}

}  // namespace

int open_area_query() noexcept {
  const int descriptor = open_maps();
  if (descriptor < 0) return -1;
  if (AreaQuery().ask(descriptor) == 0) return descriptor;
  kernel(SYS_close, descriptor);
  return -1;
}

AreaScan::~AreaScan() {
  if (text_ >= 0) kernel(SYS_close, text_);
}

std::optional<Area> AreaScan::next(std::uintptr_t address) noexcept {
  if (query_ >= 0) {
    AreaQuery query{.address = address};
    const long status = query.ask(query_);
    if (status == 0) return area_from(query, query_);
    if (status == -ENOENT) return std::nullopt;
  }
  return next_from_text(address);
}

std::optional<Area> AreaScan::containing(std::uintptr_t address) noexcept {
  const auto area = next(address);
  return area && area->range.begin <= address ? area : std::nullopt;
}

std::optional<Area> AreaScan::next_from_text(std::uintptr_t address) noexcept {
  while (const auto line = next_line()) {
    const Area area = area_from(*line);
    if (area.range.end > address) return area;
  }
  return std::nullopt;
}

std::optional<std::string_view> AreaScan::next_line() noexcept {
  std::size_t length = 0;
  while (!unread_.empty() || refill()) {
    const std::size_t newline = unread_.find('\n');
    length += unread_.copy(line_.data() + length, std::min(newline, line_.size() - length));
    if (newline != std::string_view::npos) {
      unread_.remove_prefix(newline + 1);
      return std::string_view(line_.data(), length);
    }
    unread_ = {};
  }
  return std::nullopt;
}

bool AreaScan::refill() noexcept {
  if (text_ < 0) text_ = open_maps();
  const long count = text_ < 0 ? text_ : kernel(SYS_read, text_, buffer_.data(), buffer_.size());
  failed_ = count < 0;
  if (count <= 0) return false;
  unread_ = {buffer_.data(), static_cast<std::size_t>(count)};
  return true;
}

}  // namespace pinyard::watch
