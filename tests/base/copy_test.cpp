#include "base/copy.hpp"

#include <rapidcheck.h>

#include <cstring>

#include <pinyard/buffer.hpp>
#include <pinyard/process.hpp>

#include "support/pattern.hpp"
#include "support/results.hpp"

namespace pinyard {
namespace {

// Ordinary memory stands in for the window; the guest tests use a device's.
TEST(WindowCopy, MovesJustTheBytesThatMemmoveWould) {
  EXPECT_TRUE(rc::check([] {
    std::vector<std::byte> window(20000);
    test::fill_pattern(window, 1);
    std::vector<std::byte> model = window;
    const auto any_offset = rc::gen::resize(100, rc::gen::inRange<std::size_t>(0, 10000));
    const std::size_t to = *any_offset, from = *any_offset, size = *any_offset;
    const auto base = reinterpret_cast<std::uintptr_t>(window.data());

    copy_between_windows(base + to, base + from, size);
    std::memmove(&model[to], &model[from], size);
    RC_ASSERT_FALSE(std::memcmp(window.data(), model.data(), model.size()));
  }));
}

TEST(HostCopy, MovesJustTheBytesThatMemmoveWouldAlsoWhenItStreams) {
  ASSERT_OK(configure("copy.stream_from=4K"));
  EXPECT_TRUE(rc::check([] {
    std::vector<std::byte> memory(40000);
    test::fill_pattern(memory, 1);
    std::vector<std::byte> model = memory;
    const auto any_offset = rc::gen::resize(100, rc::gen::inRange<std::size_t>(0, 30000));
    const std::size_t to = *any_offset, from = *any_offset, size = *any_offset / 3;

    RC_ASSERT(static_cast<bool>(
        copy(std::span{memory}.subspan(to, size), std::span{memory}.subspan(from, size))));
    std::memmove(&model[to], &model[from], size);
    RC_ASSERT_FALSE(std::memcmp(memory.data(), model.data(), model.size()));
  }));
}

}  // namespace
}  // namespace pinyard
