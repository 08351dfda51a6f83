#include "base/text.hpp"

#include "base/arithmetic.hpp"
#include "support/results.hpp"

namespace pinyard {
namespace {

TEST(Text, SizesAreReadAsPeopleTypeThem) {
  for (const char* text :
       {"2M", "2MB", "2 MiB", " 2m ", "2048k", "2097152", "2.0 mib", "2\xc2\xa0MB"}) {
    EXPECT_EQ(test::must(parse_size(text)), 2 * MiB) << text;
  }
  EXPECT_EQ(test::must(parse_size("1.5G")), 3 * GiB / 2);
  EXPECT_EQ(test::must(parse_size(".25K")), 256U);
  EXPECT_EQ(test::must(parse_size("64 bytes")), 64U);
}

TEST(Text, ADoubtfulSizeIsRefused) {
  for (const char* text : {"", "M", "-1", "1,5G", "1.234", "2 MM", "1e3", "1 2"}) {
    EXPECT_FAILS(parse_size(text), Errc::invalid, "is not a size") << text;
  }
  EXPECT_FAILS(parse_size("16384P"), Errc::invalid, "64 bits");
  EXPECT_FAILS(parse_size("18446744073709551616"), Errc::invalid, "64 bits");
}

TEST(Text, NumbersAndFlags) {
  EXPECT_EQ(test::must(parse_integer(" +12 ")), 12);
  EXPECT_FAILS(parse_integer("+-1"), Errc::invalid);
  EXPECT_FAILS(parse_integer("12x"), Errc::invalid);
  EXPECT_TRUE(test::must(parse_flag(" Yes")));
  EXPECT_FALSE(test::must(parse_flag("OFF")));
  EXPECT_FAILS(parse_flag("maybe"), Errc::invalid, "maybe");
}

TEST(Text, QuotesKeepAValueTogether) {
  using Pieces = std::vector<std::string_view>;
  EXPECT_EQ(split_list(" a ,, p = 'x,y' ,it's,b", ","), (Pieces{"a", "p = 'x,y'", "it's", "b"}));
  EXPECT_EQ(split_list("p=\"open,b", ","), (Pieces{"p=\"open,b"}));
}

}  // namespace
}  // namespace pinyard
