#include "report.hpp"

#include <unistd.h>

#include <algorithm>
#include <cinttypes>
#include <cstdio>

#include "os/raw_syscall.hpp"

namespace pinyard::heap {
namespace {

[[gnu::destructor]] void print_counts() noexcept {
  if (!counting) return;
  const auto of = [](Way way) { return counts[static_cast<std::size_t>(way)].load(); };
  std::array<char, 256> line{};
  std::snprintf(line.data(), line.size(),
                "bytes in large blocks: shared %" PRIu64 ", ordinary %" PRIu64
                "; to and from peers: mapped %" PRIu64 ", relayed %" PRIu64 ", kernel %" PRIu64
                "; copied for fork %" PRIu64,
                of(Way::shared_heap), of(Way::ordinary_heap), of(Way::mapping), of(Way::relay),
                of(Way::kernel), of(Way::snapshot));
  warn(line.data());
}

}  // namespace

constinit bool counting = false;
constinit std::array<std::atomic<std::uint64_t>, 6> counts{};

void reset_counts() noexcept {
  for (auto& each : counts) each = 0;
}

void warn(const char* what, const char* detail) noexcept {
  std::array<char, 1024> line{};
  const int size = std::snprintf(line.data(), line.size(), "pinyard run [%d]: %.300s%.600s\n",
                                 ::getpid(), what, detail);
  os::raw_syscall(SYS_write, STDERR_FILENO, os::as_argument(line.data()), size);
}

}  // namespace pinyard::heap
