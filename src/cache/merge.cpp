#include "cache/merge.hpp"

namespace pinyard::cache {
namespace {

bool remote_rights_would_spread(const Extent& from, const Extent& to) noexcept {
  const Access remote =
      from.access & (Access::remote_read | Access::remote_write | Access::remote_atomic);
  return (to.access & remote) != remote && !from.range.contains(to.range);
}

}  // namespace

bool absorb(Extent& plan, const Extent& neighbour, std::size_t max_bytes) noexcept {
  const Range joined = plan.range.hull(neighbour.range);
  const std::size_t growth = joined.size() - plan.range.size();
  if (plan.includes(neighbour) || growth > plan.range.size() ||
      (growth > 0 && joined.size() > max_bytes) || remote_rights_would_spread(plan, neighbour) ||
      remote_rights_would_spread(neighbour, plan)) {
    return false;
  }
  plan = {joined, plan.access | neighbour.access};
  return true;
}

}  // namespace pinyard::cache
