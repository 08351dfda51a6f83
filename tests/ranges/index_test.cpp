#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <list>
#include <memory>
#include <set>

#include "ranges/index.hpp"
#include "ranges/store.hpp"

namespace pinyard::ranges {
namespace {

// Addresses cluster round the boundaries of every level, and round those where the root wraps.
std::uintptr_t any_address() {
  const auto boundary = *rc::gen::element<std::uintptr_t>(1U << 18U, 1U << 24U, GiB, 64 * GiB,
                                                          1024 * GiB, 1025 * GiB, 1ULL << 56U);
  const auto step = *rc::gen::element<std::uintptr_t>(512, 4096, 32768);
  return boundary + step * *rc::gen::resize(100, rc::gen::inRange(-6, 6));
}

Range any_range() {
  const std::uintptr_t first = any_address();
  const std::uintptr_t second =
      *rc::gen::arbitrary<bool>() ? any_address() : first + 512 * *rc::gen::inRange(1, 600);
  return {std::min(first, second), std::max(first, second) + (first == second ? 1 : 0)};
}

using Entries = std::set<const Entry*>;

class Model {
 public:
  Entry& add(Range range) {
    Entry& entry = entries_.emplace_back();
    entry.begin = range.begin;
    entry.end = range.end;
    return entry;
  }

  template <class Container>
  void remove_any_from(Container& container) {
    if (entries_.empty()) return;
    const auto victim =
        std::next(entries_.begin(), *rc::gen::inRange<long>(0, std::ssize(entries_)));
    container.erase(*victim);
    entries_.erase(victim);
  }

  void remove(const Entries& gone) {
    entries_.remove_if([&](const Entry& entry) { return gone.contains(&entry); });
  }

  Entries overlapping(Range range) const {
    Entries found;
    for (const Entry& entry : entries_) {
      if (range_of(entry).overlaps(range)) found.insert(&entry);
    }
    return found;
  }

 private:
  std::list<Entry> entries_;
};

template <class Container>
Entries visited(const Container& container, Range range) {
  Entries found;
  container.for_each(range, [&](const Entry& entry) { found.insert(&entry); });
  return found;
}

Entries offered(const Index& index, std::uintptr_t address) {
  Entries found;
  index.candidates(address, [&](const Entry& entry) {
    if (entry.covers(address, 1)) found.insert(&entry);
    return false;
  });
  return found;
}

Entries erase_while_visiting(Index& index, Range range) {
  Entries erased;
  index.for_each(range, [&](Entry& entry) {
    index.erase(entry);
    erased.insert(&entry);
  });
  return erased;
}

TEST(Index, AgreesWithAListOfRanges) {
  EXPECT_TRUE(rc::check([] {
    const auto root = std::make_unique<detail::RadixRoot>();
    Index index(*root);
    void* const vacant = root->cells[0];
    Model model;
    for (int step = 0; step < 60; ++step) {
      const Range range = any_range();
      if (step % 20 == 19) {
        const Entries erased = erase_while_visiting(index, range);
        RC_ASSERT(erased == model.overlapping(range));
        model.remove(erased);
      } else if (*rc::gen::resize(100, rc::gen::inRange(0, 3)) == 0) {
        model.remove_any_from(index);
      } else {
        RC_ASSERT(index.insert(model.add(range)));
      }
      const Range probe = any_range();
      RC_ASSERT(visited(index, probe) == model.overlapping(probe));
      for (const auto address : {range.begin - 1, range.begin, range.end - 1, range.end}) {
        RC_ASSERT(offered(index, address) == model.overlapping({address, address + 1}));
      }
    }
    RC_ASSERT(erase_while_visiting(index, everywhere) == model.overlapping(everywhere));
    for (const auto& cell : root->cells) RC_ASSERT(std::equal_to<>()(cell.load(), vacant));
  }));
}

TEST(Index, RefusesMoreOverlapThanItHasLayers) {
  const auto root = std::make_unique<detail::RadixRoot>();
  Index index(*root);
  Model model;
  for (std::size_t i = 0; i < Index::max_layers; ++i) {
    ASSERT_TRUE(index.insert(model.add({4096, 8192})));
  }
  EXPECT_FALSE(index.insert(model.add({4096, 8192})));
  EXPECT_TRUE(index.insert(model.add({8192, 12288})));
}

TEST(UnlistedSet, AgreesWithAListOfRanges) {
  EXPECT_TRUE(rc::check([] {
    UnlistedSet set;
    Model model;
    for (int step = 0; step < 40; ++step) {
      set.insert(model.add(any_range()));
      if (step % 3 == 0) model.remove_any_from(set);
      const Range probe = any_range();
      RC_ASSERT(visited(set, probe) == model.overlapping(probe));
    }
  }));
}

}  // namespace
}  // namespace pinyard::ranges
