#include "watch/events/range_set.hpp"

#include <gtest/gtest.h>

#include <bitset>
#include <memory>
#include <random>

namespace pinyard::test {
namespace {

using watch::Overlap;
using watch::RangeSet;

TEST(RangeSet, AgreesWithABitmap) {
  const auto set = std::make_unique<RangeSet>();
  std::bitset<128> model;
  std::mt19937 random{1};
  const auto any_range = [&] { return Range::of(random() % 112, 1 + random() % 16); };
  for (int round = 0; round < 20'000; ++round) {
    const Range changed = any_range();
    const bool adding = random() % 2 == 0;
    ASSERT_TRUE(adding ? RangeSet::Edit{*set}.insert(changed)
                       : RangeSet::Edit{*set}.erase(changed) == changed);
    for (auto i = changed.begin; i < changed.end; ++i) model[i] = adding;

    const Range asked = any_range();
    std::size_t present = 0;
    for (auto i = asked.begin; i < asked.end; ++i) present += model[i] ? 1 : 0;
    const Overlap some = present == asked.size() ? Overlap::whole : Overlap::partial;
    ASSERT_EQ(set->overlap(asked), present == 0 ? Overlap::none : some);
  }
}

TEST(RangeSet, GivesNoAnswerDuringAnEdit) {
  const auto set = std::make_unique<RangeSet>();
  const RangeSet::Edit edit{*set};
  EXPECT_EQ(set->overlap({1, 2}), Overlap::unknown);
}

TEST(RangeSet, WhenFullRefusesOrOwnsUpToWhatItDropped) {
  const auto set = std::make_unique<RangeSet>();
  RangeSet::Edit edit{*set};
  for (std::size_t i = 0; i < RangeSet::capacity; ++i)
    ASSERT_TRUE(edit.insert(Range::of(10 * i, 5)));
  EXPECT_FALSE(edit.insert({6, 7}));
  EXPECT_EQ(edit.erase({11, 12}), (Range{11, 15}));
  EXPECT_EQ(set->at(1), (Range{10, 11}));
}

}  // namespace
}  // namespace pinyard::test
