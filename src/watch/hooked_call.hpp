// One intercepted system call: makes it, and reports what it did to watched memory. It may run in
// malloc or a signal handler, so it keeps to the event path.
#pragma once

#include "os/mapping.hpp"
#include "watch/state.hpp"
#include "watch/trampoline.hpp"

namespace pinyard::watch {

// The pages that the kernel takes an address and a length to mean; none if it would refuse them.
inline Range pages_of(std::uintptr_t address, std::size_t length) noexcept {
  const std::size_t page = os::page_size();
  const Range pages = Range::of(address, length).rounded_out(page);
  return pages.begin == address && pages.size() >= length ? pages : Range{};
}

class HookedCall {
 public:
  HookedCall(State& state, const SystemCall& call) noexcept
      : state_(state), events_(state.events), call_(call) {}

  long run() noexcept;  // the call's result, or run_in_place

 private:
  long map() noexcept;
  long unmap() noexcept;
  long remap() noexcept;
  long advise() noexcept;
  long advise_process() noexcept;
  long protect() noexcept;
  long move_break() noexcept;
  long attach_segment() noexcept;

  [[nodiscard]] Range at_stake(Range pages) noexcept;
  [[nodiscard]] Range if_noted(Range pages) const noexcept;  // watched or deferred
  [[nodiscard]] Range if_watched(Range pages) const noexcept;
  [[nodiscard]] bool borders_watched(Range pages) const noexcept;
  [[nodiscard]] Range with_huge_tail(Range pages) const noexcept;
  void report_new_mapping(Range pages) noexcept;
  void let_merge(Range pages) noexcept;
  void give_up_if_split(Range pages) noexcept;

  State& state_;
  Events& events_;
  const SystemCall& call_;
};

}  // namespace pinyard::watch
