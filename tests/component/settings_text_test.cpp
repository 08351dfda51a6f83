#include "settings/file_text.hpp"

#include <gtest/gtest.h>

#include "base/format.hpp"
#include "support/results.hpp"

namespace pinyard::test {
namespace {

using namespace std::string_view_literals;

std::string parsed(std::string_view text) {
  std::string all;
  for (const auto& [key, value, line, comment] : must(settings::parse_assignments(text, "f"))) {
    all += concat(line, ":", key, "=<", value, "> ");
  }
  return all;
}

TEST(SettingsText, ReadsEachLineEndAndCountsLines) {
  EXPECT_EQ(parsed("a=1\r\n\r\nb=2\rc=3\n\n  \t\nd=4"), "1:a=<1> 3:b=<2> 4:c=<3> 7:d=<4> ");
}

TEST(SettingsText, ReadsEachByteOrderMark) {
  EXPECT_EQ(parsed("\xef\xbb\xbfk=1"), "1:k=<1> ");
  EXPECT_EQ(parsed("\xff\xfek\0=\0\xe9\0\r\0\n\0"sv), "1:k=<\u00e9> ");
  EXPECT_EQ(parsed("\xfe\xff\0k\0=\xd8\x3d\xde\x00"sv), "1:k=<\U0001f600> ");
}

TEST(SettingsText, SkipsComments) {
  EXPECT_EQ(parsed("# a=1\n; b=2\n// c=3\nd = 4 # four, e=5\nf = 6 ; six\ng = '7' # seven"),
            "4:d=<4> 5:f=<6> 6:g=<7> ");
  EXPECT_EQ(parsed("a = # nothing"), "1:a=<> ");
}

TEST(SettingsText, KeepsWhatOnlyLooksLikeSyntax) {
  EXPECT_EQ(parsed("p = /a#b//c:/o'neil"), "1:p=</a#b//c:/o'neil> ");
  EXPECT_EQ(parsed("p = \" a, b=c # d \""), "1:p=< a, b=c # d > ");
  EXPECT_EQ(parsed("m = cma,relay"), "1:m=<cma,relay> ");
}

TEST(SettingsText, TakesSeveralOnALine) {
  EXPECT_EQ(parsed("a=x,y, b.c = '2'; d=3;"), "1:a=<x,y> 1:b.c=<2> 1:d=<3> ");
}

TEST(SettingsText, TakesTheHabitsOfOtherFormats) {
  EXPECT_EQ(parsed("export A=1\nb: 2\n\"c\" = \u201c3\u201d"), "1:A=<1> 2:b=<2> 3:c=<3> ");
  EXPECT_EQ(parsed("[xpmem] # ours\nlog_align=1\nlog.level=2"),
            "2:xpmem.log_align=<1> 3:log.level=<2> ");
}

TEST(SettingsText, NamesTheLineOfAMistake) {
  using settings::parse_assignments;
  EXPECT_FAILS(parse_assignments("a=1\nverbose", "f"), Errc::invalid, "f, line 2: expected");
  EXPECT_FAILS(parse_assignments("=1", "f"), Errc::invalid, "f, line 1: expected");
  EXPECT_FAILS(parse_assignments("\n\na=\"1", "f"), Errc::invalid, "f, line 3: the quote");
  EXPECT_FAILS(parse_assignments("a\0=\0"sv, "f"), Errc::invalid, "save it as UTF-8");
  EXPECT_FAILS(parse_assignments(std::string(65537, ' '), "f"), Errc::invalid, "64 KiB");
}

}  // namespace
}  // namespace pinyard::test
