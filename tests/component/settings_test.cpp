#include <gmock/gmock.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <set>
#include <thread>

#include <pinyard/pinyard.hpp>
#include <pinyard/registrars/mlock.hpp>

#include "base/format.hpp"
#include "settings/cache.hpp"
#include "settings/share.hpp"
#include "settings/sources.hpp"
#include "support/child.hpp"
#include "support/files.hpp"
#include "support/results.hpp"

namespace pinyard::test {
namespace {

using testing::HasSubstr;

TEST(Settings, EachIsDeclaredSoundly) {
  std::set<std::string> variables;
  for (const settings::Setting* setting : settings::all()) {
    const settings::Declaration& declared = setting->declaration();
    EXPECT_TRUE(variables.insert(setting->variable()).second) << declared.key;
    EXPECT_TRUE(declared.help.ends_with('.')) << declared.key;
    const settings::Value value = must(setting->parse(declared.initial));
    EXPECT_EQ(must(setting->parse(value.text)).number, value.number) << declared.key;
  }
}

TEST(Settings, ConfigureTakesWhatPeopleType) {
  EXPECT_TRUE(in_child([] {
    ASSERT_OK(configure("XPMEM.Log-Align = 12, cache.max_bytes='1.5 GB'\ncache_print_stats=YES"));
    EXPECT_EQ(settings::xpmem_log_align.get(), 12U);
    EXPECT_EQ(settings::cache_max_bytes.get(), 1536U << 20);
    EXPECT_EQ(settings::cache_max_bytes.value().text, "1536 MiB");
    EXPECT_TRUE(settings::cache_print_stats.get());
  }));
}

TEST(Settings, ARefusedConfigureChangesNothing) {
  EXPECT_FAILS(configure("cache.print_stats=on\nxpmem.log_align=26"), Errc::invalid,
               "configure(), line 2: xpmem.log_align must be a whole number from 12 to 25, not");
  EXPECT_FAILS(configure("cache.print_stats=on, xpmem.log_algin=20"), Errc::invalid,
               "did you mean xpmem.log_align?");
  EXPECT_FAILS(configure("xpmem.log_align=11"), Errc::invalid, "from 12 to 25");
  EXPECT_FAILS(configure("cache.max_entries=-1"), Errc::invalid, "1 or more");
  EXPECT_FAILS(configure("log.level=loud"), Errc::invalid, "off, error, warning, info or debug");
  EXPECT_FALSE(settings::cache_print_stats.get());
}

TEST(Settings, NoListOrPathIsCutShortInSilence) {
  EXPECT_TRUE(in_child([] {
    for (const char* text :
         {"share.mechanisms = cma ; relay", "share.mechanisms = cma ;relay",
          "threads.cores = 0 ; 1", "xpmem.library = //server/libxpmem.so",
          "xpmem.library = /opt/site #2/libxpmem.so", "xpmem.library = /opt/a;#2",
          "share.mechanisms = cma,#relay", "share.mechanisms = 'cma' ; 'relay'",
          "share.mechanisms = 'cma';relay"}) {
      EXPECT_FAILS(configure(text), Errc::invalid, "could be a comment") << text;
    }
    for (const char* text :
         {"share.mechanisms = cma # not relay", "share.mechanisms = 'cma' ; not relay",
          "share.mechanisms = cma ;", "share.mechanisms = 'cma';",
          "share.mechanisms = 'cma'; // one", "share.mechanisms = cma; # not relay",
          "share.mechanisms = cma ; log.level = off ; quiet"}) {
      ASSERT_OK(configure("share.mechanisms = relay"));
      EXPECT_OK(configure(text)) << text;
      EXPECT_EQ(settings::share_mechanisms.get(), "cma") << text;
    }
  }));
}

TEST(Settings, AReaderSeesOneValueOrTheOther) {
  EXPECT_TRUE(in_child([] {
    const std::jthread writer{[] {
      for (int i = 0; i < 200; ++i) EXPECT_OK(configure(concat("xpmem.log_align=", 22 + i % 2)));
    }};
    for (int i = 0; i < 5000; ++i) {
      const settings::Value& value = settings::xpmem_log_align.value();
      ASSERT_EQ(value.text, std::to_string(value.number));
    }
  }));
}

TEST(Settings, StatisticsAtCloseReachTheLogCallback) {
  EXPECT_TRUE(in_child([] {
    static std::string lines;
    set_log_callback(
        [](LogLevel, const char* line, void* to) { *static_cast<std::string*>(to) += line; },
        &lines);
    ASSERT_OK(must(make_cache(MlockRegistrar{}, {.name = "quiet"})).close());
    EXPECT_EQ(lines, "");
    ASSERT_OK(configure("cache.print_stats=true"));
    ASSERT_OK(must(make_cache(MlockRegistrar{}, {.name = "loud"})).close());
    EXPECT_THAT(lines, testing::AllOf(HasSubstr("loud"), HasSubstr("hits")));
  }));
}

class SettingSources : public testing::Test {
 protected:
  Finished start(std::string_view file, const std::vector<std::string>& variables = {},
                 const std::string& configured = "") {
    write_file(path, file);
    return run_program({program, configured}, [&] {
      ::setenv("PINYARD_CONFIG", path.c_str(), 1);
      for (const std::string& variable : variables) ::putenv(const_cast<char*>(variable.c_str()));
    });
  }

  static auto has_setting(std::string_view key, std::string_view value, std::string_view source) {
    return HasSubstr(
        concat(R"("key":")", key, R"(","value":")", value, R"(","source":")", source, "\""));
  }

  TempFolder folder;
  std::string path = folder / "pinyard.conf";
  std::string program = PRINT_DESCRIPTION;
};

TEST_F(SettingSources, ConfigureBeatsTheEnvironmentWhichBeatsTheFile) {
  const Finished run =
      start("xpmem.log_align=13\ncache.max_entries=1\ncache.max_bytes=1M\n",
            {"PINYARD_CACHE_MAX_ENTRIES=2", "PINYARD_CACHE_MAX_BYTES=2M"}, "cache.max_bytes=3M");
  EXPECT_EQ(run.status, 0);
  EXPECT_EQ(run.err, "");
  EXPECT_THAT(run.out, has_setting("log.level", "off", "default"));
  EXPECT_THAT(run.out, has_setting("xpmem.log_align", "13", "file"));
  EXPECT_THAT(run.out, has_setting("cache.max_entries", "2", "environment"));
  EXPECT_THAT(run.out, has_setting("cache.max_bytes", "3 MiB", "configure"));
}

TEST_F(SettingSources, AFileFromNotepadIsRead) {
  const Finished run = start("\xef\xbb\xbf# Ours\r\n\r\nXPMEM.LOG_ALIGN = \"21\"  # 2 MiB\r\n");
  EXPECT_THAT(run.out, has_setting("xpmem.log_align", "21", "file"));
  EXPECT_THAT(run.out, HasSubstr(path + ", line 3"));
}

TEST_F(SettingSources, AMistakeStopsCreationAndNamesItsPlace) {
  const Finished in_file = start("\nxpmem.log_align = 99\n");
  EXPECT_EQ(in_file.status, 1);
  EXPECT_THAT(in_file.err, HasSubstr(path + ", line 2: xpmem.log_align must be a whole number from "
                                            "12 to 25, not \"99\""));
  EXPECT_THAT(start("log.levle = info").err, HasSubstr("line 1: unknown setting \"log.levle\"; "
                                                       "did you mean log.level?"));
  EXPECT_THAT(start("", {"PINYARD_CACHE_PRINT_STATS=maybe"}).err,
              HasSubstr("PINYARD_CACHE_PRINT_STATS: cache.print_stats must be true or false"));
  EXPECT_THAT(start("", {"PINYARD_CONFIG=" + folder / "absent"}).err, HasSubstr("absent"));
  EXPECT_THAT(start("", {"PINYARD_CONFIG=/dev/zero"}).err, HasSubstr("64 KiB"));
}

TEST_F(SettingSources, AStrongerSourceMendsABadValue) {
  EXPECT_EQ(start("xpmem.log_align=99", {"PINYARD_XPMEM_LOG_ALIGN=20"}).status, 0);
  EXPECT_EQ(start("", {"PINYARD_XPMEM_LOG_ALIGN=99"}, "xpmem.log_align=23").status, 0);
}

TEST_F(SettingSources, AnUnknownVariableOnlyWarnsAndOnlyWhenAsked) {
  const std::string advice = "did you mean PINYARD_XPMEM_LOG_ALIGN?";
  const Finished quiet = start("", {"PINYARD_XPMEM_ALIGN=20"});
  EXPECT_EQ(quiet.status, 0);
  EXPECT_EQ(quiet.err, "");
  EXPECT_THAT(quiet.out, HasSubstr(advice));
  EXPECT_THAT(start("log.level=Warning", {"PINYARD_XPMEM_ALIGN=20"}).err, HasSubstr(advice));
}

TEST_F(SettingSources, ASetuidProgramIgnoresTheEnvironmentAndTheFile) {
  if (::geteuid() != 0) GTEST_SKIP() << "only root can give a program to another user";
  program = folder / "setuid";
  std::filesystem::copy_file(PRINT_DESCRIPTION, program);
  ASSERT_EQ(::chown(program.c_str(), 65534, 65534), 0);
  ASSERT_EQ(::chmod(program.c_str(), 04700), 0);

  const Finished run =
      start("xpmem.log_align=13", {"PINYARD_CACHE_MAX_ENTRIES=2"}, "cache.max_bytes=3M");
  if (run.out.starts_with("secure=0")) GTEST_SKIP() << "the setuid bit has no effect here";
  EXPECT_THAT(run.out, has_setting("xpmem.log_align", "23", "default"));
  EXPECT_THAT(run.out, has_setting("cache.max_entries", "131072", "default"));
  EXPECT_THAT(run.out, has_setting("cache.max_bytes", "3 MiB", "configure"));
}

}  // namespace
}  // namespace pinyard::test
