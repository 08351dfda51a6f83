#include "base/wire.hpp"

#include "support/results.hpp"

namespace pinyard {
namespace {

constexpr WireFormat note_format{'n', 1, "note"};

std::vector<std::byte> sample_note(const WireFormat& format = note_format) {
  return WireWriter{format}.put(std::int32_t{-5}).put_text("hello").put(UINT64_MAX).finish();
}

TEST(WireCodec, FieldsComeBack) {
  const auto bytes = sample_note();
  auto reader = test::must(WireReader::open(note_format, bytes));
  EXPECT_EQ(reader.get<std::int32_t>(), -5);
  EXPECT_EQ(reader.get_text(), "hello");
  EXPECT_FAILS(reader.finish(), Errc::corrupt);
  EXPECT_EQ(reader.get<std::uint64_t>(), UINT64_MAX);
  EXPECT_OK(reader.finish());
  EXPECT_EQ(reader.get<char>(), 0);
  EXPECT_FAILS(reader.finish(), Errc::corrupt);
}

TEST(WireCodec, EveryCutAndEveryFlippedBitIsNoticed) {
  auto bytes = sample_note();
  for (std::size_t at = 0; at < bytes.size(); ++at) {
    EXPECT_FALSE(WireReader::open(note_format, Wire{bytes}.first(at)));
    for (int bit = 0; bit < 8; ++bit) {
      bytes[at] ^= std::byte{1} << bit;
      EXPECT_FALSE(WireReader::open(note_format, bytes));
      bytes[at] ^= std::byte{1} << bit;
    }
  }
}

TEST(WireCodec, OtherKindsVersionsAndSizesAreNamed) {
  EXPECT_FAILS(WireReader::open(note_format, sample_note({'x', 1, ""})), Errc::invalid, "note");
  EXPECT_FAILS(WireReader::open(note_format, sample_note({'n', 2, ""})), Errc::unsupported,
               "version 2");
  EXPECT_FAILS(WireReader::open(note_format, std::vector<std::byte>(4097)), Errc::invalid, "4096");
}

}  // namespace
}  // namespace pinyard
