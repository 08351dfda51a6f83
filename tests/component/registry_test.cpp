#include "component/registry.hpp"

#include <gtest/gtest.h>

#include <set>

#include <pinyard/process.hpp>

#include "component/mechanism.hpp"
#include "support/child.hpp"
#include "support/results.hpp"
#include "support/usage.hpp"

namespace pinyard::test {
namespace {

using component::Use;

struct CountingComponent final : component::Component {
  CountingComponent() : Component{component::Kind::watcher, {.name = "counting"}} {}
  Result<void> query() override { return availability; }
  Result<void> open() override { return ++opens, opening; }
  void close() noexcept override { ++closes; }

  Result<void> availability;
  Result<void> opening;
  int opens = 0;
  int closes = 0;
};

// Like every component, it lives as long as its process.
void with_counting_component(void (*body)(CountingComponent&)) {
  EXPECT_TRUE(in_child([&] { body(*new CountingComponent); }));
}

TEST(Component, TheFirstUseOpensAndTheLastCloses) {
  with_counting_component([](CountingComponent& counting) {
    auto first = must(Use<CountingComponent>::open(counting));
    auto second = must(Use<CountingComponent>::open(counting));
    first = {};
    EXPECT_TRUE(counting.is_open());
    EXPECT_EQ(counting.closes, 0);
    second = {};
    EXPECT_FALSE(counting.is_open());
    EXPECT_EQ(counting.opens, 1);
    EXPECT_EQ(counting.closes, 1);
  });
}

TEST(Component, OneThatCannotRunOrOpenStaysClosed) {
  with_counting_component([](CountingComponent& counting) {
    counting.availability = Error{Errc::unsupported, "no device"};
    EXPECT_FAILS(Use<CountingComponent>::open(counting), Errc::unsupported, "no device");
    EXPECT_EQ(counting.opens, 0);
    counting.availability = {};
    counting.opening = Error{Errc::denied, "not yours"};
    EXPECT_FAILS(Use<CountingComponent>::open(counting), Errc::denied, "not yours");
    EXPECT_FALSE(counting.is_open());
    EXPECT_EQ(counting.closes, 0);
  });
}

TEST(Component, AForkedChildOpensItAnew) {
  with_counting_component([](CountingComponent& counting) {
    auto inherited = must(Use<CountingComponent>::open(counting));
    EXPECT_TRUE(in_child([&] {
      const auto own = must(Use<CountingComponent>::open(counting));
      inherited = {};
      EXPECT_EQ(counting.opens, 2);
      EXPECT_EQ(counting.closes, 0);
    }));
  });
}

TEST(Registry, HasEveryKindUnderUniqueNames) {
  std::set<component::Kind> kinds;
  std::set<std::pair<component::Kind, std::string_view>> names;
  for (const component::Component* each : component::builtins()) {
    kinds.insert(each->kind());
    EXPECT_TRUE(names.emplace(each->kind(), each->name()).second) << each->name();
  }
  EXPECT_EQ(kinds.size(), 5U);
}

TEST(Registry, ListsByPriorityAndFindsByName) {
  const auto mechanisms = component::all<component::Mechanism>();
  EXPECT_TRUE(std::is_sorted(mechanisms.rbegin(), mechanisms.rend(),
                             [](auto* a, auto* b) { return a->priority() < b->priority(); }));
  EXPECT_EQ(must(component::find<component::Mechanism>(" CMA "))->name(), "cma");
  EXPECT_FAILS(component::find<component::Mechanism>("rely"), Errc::invalid, "did you mean relay?");
}

TEST(Registry, DescribingOpensNothing) {
  EXPECT_TRUE(in_child([] {
    const std::size_t threads = thread_count();
    const std::string description = describe();
    EXPECT_NE(description.find(R"("open":false)"), std::string::npos);
    EXPECT_EQ(description.find(R"("open":true)"), std::string::npos);
    EXPECT_EQ(thread_count(), threads);
  }));
}

}  // namespace
}  // namespace pinyard::test
