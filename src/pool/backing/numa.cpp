#include "pool/backing/numa.hpp"

#include <linux/mempolicy.h>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "os/descriptor.hpp"
#include "os/raw_syscall.hpp"

namespace pinyard::pool {
namespace {

constexpr int node_limit = 1024;  // the kernel's

std::string nodes_with_memory() {
  const auto list = os::read_file("/sys/devices/system/node/has_memory", 4096);
  return list ? std::string{trimmed(*list)} : "0";
}

Error no_such_node(int node) {
  return fail(Errc::invalid, "node ", node,
              " has no memory that this process may use; the nodes with memory are ",
              nodes_with_memory());
}

}  // namespace

Result<void> check_node(int node) {
  if (node < 0 || node >= node_limit) return no_such_node(node);
  return {};
}

Result<void> bind_to_node(Range range, int node) {
  std::uint64_t mask[node_limit / 64] = {};
  mask[node / 64] = std::uint64_t{1} << (node % 64);
  const auto number = static_cast<int>(-os::raw_syscall(SYS_mbind, static_cast<long>(range.begin),
                                                        static_cast<long>(range.size()), MPOL_BIND,
                                                        os::as_argument(mask), node_limit + 1));
  // On a machine of one node the wish is met even where a container denies the call.
  if (number == 0 || (node == 0 && nodes_with_memory() == "0")) return {};
  if (number == EINVAL || number == ENOSYS) return no_such_node(node);
  return system_failure(number, "cannot bind the pool to node ", node);
}

}  // namespace pinyard::pool
