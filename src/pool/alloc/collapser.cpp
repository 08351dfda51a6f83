#include "pool/alloc/collapser.hpp"

#include "os/pages.hpp"
#include "pool/backing/huge_pages.hpp"
#include "pool/backing/space.hpp"

namespace pinyard::pool {

void Collapser::start() {
  const std::size_t units = extent_.size() / os::huge_page_size();
  if (!storage_.lazy() || (header_.identity.flags & fixed_page_size) != 0 || units == 0) return;
  offered_ = std::vector<std::atomic<std::uint64_t>>(divide_up(units, 64));
  const Lock lock{mutex_};
  collapsed_.resize(units);
}

void Collapser::collapse(Range range) noexcept {
  if (offered_.empty()) return;
  for (Range units = units_around(range); !units.empty();) {
    const Range run = claim_run(units);
    if (run.empty()) return;
    const std::size_t offset =
        pages_of(run.begin).begin - reinterpret_cast<std::uintptr_t>(storage_.base());
    if (!storage_.prefer_huge(offset, run.size() * os::huge_page_size())) return;
    units.begin = run.end;
  }
}

Range Collapser::claim(Range range) noexcept {
  // Collapsing makes the range resident even if the pin is then refused, or pins nothing.
  if (offered_.empty() || (range.size() > first_credit && range.size() > os::pinnable_bytes())) {
    return {};
  }
  const std::size_t size = os::huge_page_size();
  Range units = units_around({align_up(range.begin, size), align_down(range.end, size)});
  Range claimed;
  for (Range run; !(run = claim_run(units)).empty(); units.begin = run.end) {
    claimed = {claimed.empty() ? pages_of(run.begin).begin : claimed.begin,
               pages_of(run.end).begin};
  }
  return claimed;
}

// The first run of units that are not collapsed, which from now on count as such.
Range Collapser::claim_run(Range units) noexcept {
  const Lock lock{mutex_};
  notice_trim();
  while (!units.empty() && collapsed_[units.begin]) ++units.begin;
  Range run{units.begin, units.begin};
  while (run.end < units.end && !collapsed_[run.end]) collapsed_[run.end++] = true;
  return run;
}

Range Collapser::units_around(Range range) const noexcept {
  const Range inside = range.intersection(extent_);
  if (inside.empty()) return {};
  return {(inside.begin - extent_.begin) / os::huge_page_size(),
          std::min(divide_up(inside.end - extent_.begin, os::huge_page_size()),
                   extent_.size() / os::huge_page_size())};
}

Range Collapser::pages_of(std::size_t unit) const noexcept {
  return Range::of(extent_.begin + unit * os::huge_page_size(), os::huge_page_size());
}

bool Collapser::was_offered(Range block) const noexcept {
  const Range units = units_around(block);
  for (std::size_t unit = units.begin; unit < units.end; unit = (unit | 63) + 1) {
    const auto run =
        std::countr_one(offered_[unit / 64].load(std::memory_order_relaxed) >> unit % 64);
    if (unit + static_cast<std::size_t>(run) < std::min(units.end, (unit | 63) + 1)) return false;
  }
  return trim_count_.load(std::memory_order_relaxed) == header_.trim_count.get();
}

void Collapser::consider(Range block) noexcept {
  Range spared{block.end, block.end};
  if (!charge(block, spared) || shared_faults_get_huge_pages()) return;
  collapse({block.begin, spared.begin});
  if (spared.end < block.end) collapse({spared.end, block.end});
}

// True if the block is to be collapsed, less the part that is spared.
bool Collapser::charge(Range block, Range& spared) noexcept {
  const Lock lock{mutex_};
  notice_trim();
  const Range units = units_around(block);
  std::size_t cost = 0;
  Range candidate;
  for (std::size_t unit = units.begin; unit < units.end; ++unit) {
    offered_[unit / 64].fetch_or(std::uint64_t{1} << unit % 64, std::memory_order_relaxed);
    if (collapsed_[unit]) continue;
    cost += os::huge_page_size();
    const Range part = pages_of(unit).intersection(block);
    if (part.size() >= std::max(candidate.size(), os::huge_page_size() / 2)) candidate = part;
  }
  if (!probe_.empty() && 2 * resident_bytes(probe_.rounded_out(os::page_size())) > probe_.size()) {
    credit_ = std::max(first_credit, probed_size_ + os::huge_page_size());
    probe_ = {};
  }
  const bool affordable = cost <= credit_;
  if (affordable) credit_ -= cost;
  if (credit_ < cost + os::huge_page_size() && !candidate.empty()) {
    spared = probe_ = candidate;
    probed_size_ = block.size();
  }
  return affordable;
}

// A trim by any member has split the huge pages of all that was free.
void Collapser::notice_trim() noexcept {
  const std::uint32_t count = header_.trim_count.get();
  if (trim_count_.exchange(count, std::memory_order_relaxed) == count) return;
  for (std::atomic<std::uint64_t>& word : offered_) word.store(0, std::memory_order_relaxed);
  collapsed_.assign(collapsed_.size(), false);
  credit_ = first_credit;
  probe_ = {};
}

}  // namespace pinyard::pool
