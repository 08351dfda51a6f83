#include "runs.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <vector>

namespace pinyard::test {
namespace {

TEST(Runs, NoPageIsHandedOutTwiceOrInTheWrongStateAndAllMergeAgain) {
  using heap::Space;
  constexpr heap::Page count = 500;
  std::vector<heap::Runs::Tag> tags(count);
  heap::Runs runs;
  runs.init(tags.data(), count);
  std::vector<std::optional<Space>> model(count, Space::clean);
  std::vector<heap::Run> held;
  std::mt19937 random{1};
  const auto hold = [&](heap::Run run, std::optional<Space> expected) {
    for (heap::Page page = run.first; page < run.end(); ++page) {
      ASSERT_TRUE(model.at(page) && (!expected || model[page] == expected));
      model[page].reset();
    }
    held.push_back(run);
  };

  for (int step = 0; step < 20'000; ++step) {
    const Space space = random() % 2 != 0 ? Space::dirty : Space::clean;
    const auto pages = static_cast<heap::Page>(1 + random() % 30);
    if (held.empty() || random() % 3 == 0) {
      const heap::Page alignment = 1U << random() % 4;
      if (const auto run = runs.take(space, pages, alignment)) {
        ASSERT_EQ(run->first % alignment, 0U);
        hold(*run, space);
      }
      continue;
    }
    std::swap(held[random() % held.size()], held.back());
    if (const heap::Run after{held.back().end(), pages}; random() % 3 == 0) {
      const bool free =
          after.end() <= count && std::all_of(&model[after.first], &model[after.first] + pages,
                                              [](auto page) { return page.has_value(); });
      ASSERT_EQ(runs.take_at(after), free);
      if (free) hold(after, std::nullopt);
    } else {
      runs.put(space, held.back());
      std::fill_n(&model[held.back().first], held.back().pages, space);
      held.pop_back();
    }
    ASSERT_EQ(runs.dirty_pages(), std::ranges::count(model, Space::dirty));
  }
  while (const auto run = runs.take_any(Space::dirty)) held.push_back(*run);
  for (const heap::Run run : held) runs.put(Space::clean, run);
  EXPECT_TRUE(runs.take(Space::clean, count, 1));
}

}  // namespace
}  // namespace pinyard::test
