#include <vector>

#include "base/range.hpp"
#include "support/results.hpp"

namespace pinyard {
namespace {

static_assert(!std::is_constructible_v<Buffer, std::vector<int>>, "a temporary would dangle");

TEST(Buffer, BorrowsAnyContiguousRange) {
  std::vector<std::uint32_t> words(5);
  const char text[3] = {};
  EXPECT_EQ(Buffer{words}.size(), 20U);
  EXPECT_EQ(Buffer{words}.writable_bytes().data(), static_cast<void*>(words.data()));
  EXPECT_EQ(Buffer{std::span{words}.first(2)}.size(), 8U);
  EXPECT_TRUE(Buffer{text}.read_only());
  EXPECT_TRUE(Buffer{std::as_const(words)}.read_only());
}

TEST(Buffer, ASliceStaysInsideAndKeepsItsKind) {
  const Buffer whole{Memory::cuda, 4096, 100, 3};
  const Buffer part = test::must(whole.slice(10, 90));
  EXPECT_EQ(part.address(), 4106U);
  EXPECT_EQ(part.memory(), Memory::cuda);
  EXPECT_EQ(part.device(), 3);
  EXPECT_OK(whole.slice(100, 0));
  EXPECT_FAILS(whole.slice(10, 91), Errc::invalid, "91 bytes at offset 10");
  EXPECT_FAILS(whole.slice(2, SIZE_MAX), Errc::invalid);
}

TEST(BufferDeathTest, PlainAccessToDeviceOrConstMemoryStopsTheProgram) {
  const char constant = 0;
  EXPECT_DEATH(Buffer(Memory::mmio, 4096, 1).bytes(), "mmio memory .* pinyard::copy");
  EXPECT_DEATH(Buffer(&constant, 1).writable_bytes(), "read-only");
}

TEST(Range, ABadBufferNamesItsFault) {
  EXPECT_FAILS(checked_range({nullptr, 1}), Errc::invalid, "null");
  EXPECT_FAILS(checked_range({Memory::host, 4096, 0}), Errc::invalid, "size is 0");
  EXPECT_FAILS(checked_range({Memory::host, UINTPTR_MAX - 5, 7}), Errc::invalid, "wraps");
  EXPECT_EQ(Range::of(4097, 4096).rounded_out(4096), (Range{4096, 12288}));
  EXPECT_FALSE((Range{0, 10}).overlaps({10, 20}));
}

}  // namespace
}  // namespace pinyard
