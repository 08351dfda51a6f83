#include <fcntl.h>

#include <sstream>

#include <pinyard/process.hpp>

#include "command/command.hpp"
#include "support/files.hpp"

namespace pinyard::test {
namespace {

TEST(Usage, HelpAndVersionSucceed) {
  EXPECT_EQ(command({"--version"}).out, "pinyard " + std::string{version()} + "\n");
  const Finished help = command({"stat", "--help"});
  EXPECT_EQ(help.status, 0);
  EXPECT_THAT(help.out, HasSubstr("--watch"));
}

TEST(Usage, TheManPageHasEverySubcommand) {
  const std::string help = command({"--help"}).out;
  std::istringstream lines{help.substr(help.find("Subcommands:\n") + 13)};
  int count = 0;
  for (std::string line; std::getline(lines, line) && !line.empty(); ++count) {
    const std::string name = line.substr(2, line.find(' ', 2) - 2);
    EXPECT_THAT(contents_of(MAN_PAGE), testing::ContainsRegex("\\.TP\n\\.B[IR]? " + name));
  }
  EXPECT_GE(count, 5);
}

TEST(Usage, AMistakeExitsWithTwo) {
  for (const std::vector<std::string>& arguments : {std::vector<std::string>{},
                                                    {"--jsno"},
                                                    {"check"},
                                                    {"info", "extra"},
                                                    {"doctr"},
                                                    {"stat", "1", "--interval", "0"}}) {
    const Finished run = command(arguments);
    EXPECT_EQ(run.status, 2) << run.err;
    EXPECT_EQ(run.out, "");
    EXPECT_THAT(run.err, HasSubstr("--help"));
  }
  EXPECT_THAT(command({"doctr"}).err, HasSubstr("did you mean doctor?"));
  EXPECT_THAT(command({"\x1b[2J"}).err, HasSubstr("\\x1b[2J"));
}

TEST(Usage, OutputThatCannotBeWrittenIsAFailure) {
  const Finished run = command({"info"}, [] { ::dup2(::open("/dev/full", O_WRONLY), 1); });
  EXPECT_EQ(run.status, 1);
  EXPECT_THAT(run.err, HasSubstr("cannot write the output"));
}

TEST(Info, ListsComponentsAndTheSourcesOfSettings) {
  const auto variable = with_variable("PINYARD_XPMEM_LOG_ALIGN", "20");
  const Finished text = command({"info"}, variable);
  EXPECT_EQ(text.status, 0);
  EXPECT_THAT(text.out, testing::ContainsRegex("mechanism +relay +1.0 +10 +ready +available"));
  EXPECT_THAT(text.out, testing::ContainsRegex("xpmem.log_align +20 +PINYARD_XPMEM_LOG_ALIGN"));

  const Json json = Json::parse(command({"--json", "info"}, variable).out);
  EXPECT_EQ(named(json["components"], "slab")["kind"], "heap");
  EXPECT_EQ(named(json["settings"], "xpmem.log_align", "key")["source"], "environment");
}

TEST(Info, FailsOnAnUnknownMechanism) {
  for (const char* subcommand : {"info", "doctor"}) {
    const Finished run = command({subcommand}, with_variable("PINYARD_SHARE_MECHANISMS", "cmaa"));
    EXPECT_EQ(run.status, 1);
    EXPECT_THAT(run.out + run.err, HasSubstr("PINYARD_SHARE_MECHANISMS: unknown mechanism"));
  }
  EXPECT_EQ(command({"info"}, with_variable("PINYARD_SHARE_MECHANISMS", "^cma,relay")).status, 0);
}

TEST(Info, FailsOnABadSettingOrPlugin) {
  const Finished setting = command({"info"}, with_variable("PINYARD_XPMEM_LOG_ALIGN", "99"));
  EXPECT_EQ(setting.status, 1);
  EXPECT_THAT(setting.err, HasSubstr("from 12 to 25"));

  const Finished plugin =
      command({"info", "--json"}, with_variable("PINYARD_PLUGIN_PATH", "/no\x1b\"\\\xff"));
  EXPECT_EQ(plugin.status, 1);
  EXPECT_EQ(named(Json::parse(plugin.out)["settings"], "plugin_path", "key")["value"],
            "/no\x1b\"\\\ufffd");
  EXPECT_THAT(plugin.out + plugin.err, Not(HasSubstr("\x1b")));
}

}  // namespace
}  // namespace pinyard::test
