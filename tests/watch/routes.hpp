// The ways for a range to lose its pages.
#pragma once

#include <span>

#include "watch/judge.hpp"
#include "watch/memory.hpp"

namespace pinyard::test {

// One route's run: cache() some memory, take its pages away, and check() the same addresses.
class Trial {
 public:
  Trial(Judge& judge, Via way, bool report_by_hand)
      : via{way}, judge_{judge}, report_by_hand_{report_by_hand} {}

  void cache(Bytes memory);
  void check();
  Bytes memory() const { return memory_; }

  const Via via;
  bool cached = false;
  bool checked = false;
  bool stale = false;

 private:
  Judge& judge_;
  bool report_by_hand_;
  Bytes memory_;
};

struct Route {
  enum Trait : unsigned {
    every_way = 1,         // is taken through libc, syscall() and a raw instruction in turn
    bypasses_libc = 2,     // so no hook sees it
    no_event = 4,          // userfaultfd does not see it
    not_anonymous = 8,     // so it must not be cached
    keeps_pages = 16,      // looks like a loss, but pinned pages stay
    glibc_malloc = 32,     // depends on that allocator
    found_by_asking = 64,  // without an event, but a hit that asks the kernel notices
    loses_pages_before_5_19 = 128,
    in_pool = 256,  // so it is cached in every mode
  };

  const char* name;
  unsigned traits;
  void (*take)(Trial&);

  bool is(Trait trait) const { return (traits & trait) != 0; }
};

std::span<const Route> library_routes();
std::span<const Route> kernel_routes();

inline constexpr std::size_t trial_size = Judge::largest;

}  // namespace pinyard::test
