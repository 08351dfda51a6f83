#include "pool/backing/huge_pages.hpp"

#include <unistd.h>

#include <cerrno>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "os/descriptor.hpp"
#include "os/pages.hpp"

namespace pinyard::pool {
namespace {

std::string huge_page_folder(std::size_t page_size, int node) {
  const std::string owner =
      node < 0 ? "/sys/kernel/mm" : concat("/sys/devices/system/node/node", node);
  return concat(owner, "/hugepages/hugepages-", page_size / KiB, "kB/");
}

std::uint64_t read_page_count(const std::string& path) {
  const auto text = os::read_file(path, 64);
  return text ? static_cast<std::uint64_t>(parse_integer(*text).value_or(0)) : 0;
}

// A node has no count of reservations.
std::uint64_t free_huge_bytes(std::size_t page_size, int node) {
  const std::string folder = huge_page_folder(page_size, node);
  const std::uint64_t free = read_page_count(folder + "free_hugepages");
  return (free - std::min(free, read_page_count(folder + "resv_hugepages"))) * page_size;
}

Error huge_page_shortage(std::size_t size, std::uint64_t free, std::size_t page_size, int node) {
  return fail_native(Errc::exhausted, ENOMEM, "the pool needs ", Size{size}, " in pages of ",
                     Size{page_size}, " and ", node < 0 ? "the machine" : concat("node ", node),
                     " has ", Size{free}, " free; raise ", huge_page_folder(page_size, node),
                     "nr_hugepages, and any limit that a container puts on them");
}

}  // namespace

Result<void> check_huge_page_size(std::size_t page_size) {
  if (!std::has_single_bit(page_size) || page_size < os::page_size()) {
    return fail(Errc::invalid, "a page size of ", page_size, " is impossible; use ",
                Size{os::page_size()}, ", or a size in /sys/kernel/mm/hugepages, such as ",
                Size{os::huge_page_size()});
  }
  const bool listed = ::access("/sys/kernel/mm", F_OK) == 0;
  if (listed && ::access(huge_page_folder(page_size, -1).c_str(), F_OK) != 0) {
    return fail(Errc::unsupported, "this machine has no pages of ", Size{page_size},
                "; /sys/kernel/mm/hugepages lists its sizes");
  }
  return {};
}

Result<void> populate_huge_pages(Range range, std::size_t page_size, int node) {
  // Read first: a failed attempt holds what it got until the range is unmapped.
  const std::uint64_t free = free_huge_bytes(page_size, node);
  const int error = os::populate(range, true, page_size);
  if (error == 0) return {};
  if (error == EFAULT || error == ENOMEM)
    return huge_page_shortage(range.size(), free, page_size, node);
  return system_failure(error, "cannot reserve huge pages");
}

Error too_few_huge_pages(std::size_t size, std::size_t page_size, int node) {
  return huge_page_shortage(size, free_huge_bytes(page_size, node), page_size, node);
}

std::string shmem_enabled() {
  const std::string all =
      os::read_file("/sys/kernel/mm/transparent_hugepage/shmem_enabled", 256).value_or("");
  const std::size_t open = all.find('[');
  return open == std::string::npos ? "" : all.substr(open + 1, all.find(']') - open - 1);
}

bool shared_faults_get_huge_pages() noexcept {
  const auto read = []() -> Result<bool> {
    const std::string choice = shmem_enabled();
    return !choice.empty() && choice != "never" && choice != "deny";
  };
  return guarded(read).value_or(false);
}

}  // namespace pinyard::pool
