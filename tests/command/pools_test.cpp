// stat, check and reclaim.
#include <unistd.h>

#include <sstream>

#include <pinyard/pool.hpp>

#include "command/command.hpp"
#include "support/files.hpp"
#include "support/results.hpp"

namespace pinyard::test {
namespace {

constexpr std::string_view wild_name = "caf\u00e9\x1b[2J\n\"\u009b\u202e\xff";

// Another process holds 256 KiB of a 1 MiB pool, has given 100 bytes, and has sent 1,000.
class PoolCommands : public testing::Test {
 protected:
  void SetUp() override { member.link().await(); }

  Json stat() { return Json::parse(command({"stat", path, "--json"}).out).at("pools").at(0); }

  TempFolder folder;
  std::string path = folder / "pool";
  Child member{[this](Link& link) {
    Pool pool = must(Pool::create({.size = 1 << 20, .path = path}));
    const Block held = must(pool.allocate(256 << 10));
    must(must(pool.allocate(100)).give());
    Block sent = must(pool.allocate(1000));
    Sender sender = must(pool.sender(wild_name));
    sender.send(sent, {}).value();
    link.signal();
    link.await();
  }};
};

TEST_F(PoolCommands, StatShowsALivePoolAndLeavesItAsItWas) {
  const std::string before = contents_of(path);
  const Json pool = stat();
  EXPECT_EQ(pool["used"], (256 << 10) + 1100);
  EXPECT_EQ(pool["in_transit"], 1100);
  ASSERT_EQ(pool["members"].size(), 1U);
  EXPECT_EQ(pool["members"][0]["pid"], member.pid());
  EXPECT_EQ(pool["members"][0]["alive"], true);
  EXPECT_EQ(pool["channels"][0]["queued"], 1);
  EXPECT_EQ(pool["channels"][0]["bytes"], 1000);
  EXPECT_THAT(command({"stat", path}).out, HasSubstr("[#####...............]  25%"));
  EXPECT_EQ(command({"check", path}).out, path + ": sound\n");
  EXPECT_TRUE(contents_of(path) == before);
}

TEST_F(PoolCommands, StatAloneListsEachOfThisUsersPoolsOnce) {
  const std::string name = "frames\x1b" + std::to_string(::getpid());
  const Pool pool = must(Pool::create({.size = 1 << 20, .name = name}));
  const Pool again = must(Pool::find(name));
  const Json pools = Json::parse(command({"stat", "--json"}).out).at("pools");
  EXPECT_EQ(named(pools, path, "path")["name"], nullptr);
  EXPECT_EQ(named(pools, name)["members"].size(), 2U);
  EXPECT_EQ(std::ranges::count_if(pools, [&](const Json& each) { return each["name"] == name; }),
            1);
  EXPECT_THAT(command({"stat"}).out, HasSubstr("frames\\x1b" + std::to_string(::getpid())));
  EXPECT_THAT(command({"stat", name}).out, HasSubstr("named frames"));
}

TEST_F(PoolCommands, AChannelsNameIsEscaped) {
  EXPECT_THAT(command({"stat", path}).out,
              HasSubstr("caf\u00e9\\x1b[2J\\x0a\"\\xc2\\x9b\\xe2\\x80\\xae\\xff"));
  EXPECT_THAT(command({"stat", path, "--json"}).out,
              HasSubstr(R"(caf\u00e9\u001b[2J\n\"\u009b\u202e\ufffd)"));
}

TEST_F(PoolCommands, WatchPrintsOneObjectOnEachLine) {
  const Finished run = command({"stat", path, "--json", "--interval", "0.01", "--count", "3"});
  EXPECT_EQ(run.status, 0);
  std::istringstream lines{run.out};
  int count = 0;
  for (std::string line; std::getline(lines, line); ++count) {
    EXPECT_EQ(Json::parse(line)["pools"][0]["path"], path);
  }
  EXPECT_EQ(count, 3);
}

TEST_F(PoolCommands, ReclaimFreesOnlyWhatTheDeadHeld) {
  const auto reclaimed = [&](std::vector<std::string> arguments) {
    arguments.insert(arguments.begin(), {"reclaim", path, "--json"});
    return Json::parse(command(arguments).out).at("reclaimed").get<int>();
  };
  EXPECT_EQ(reclaimed({}), 0);
  member.kill();
  EXPECT_THAT(command({"stat", path}).out, HasSubstr("Dead members hold 256 KiB"));
  EXPECT_EQ(reclaimed({}), 256 << 10);
  EXPECT_EQ(reclaimed({"--tickets"}), 100);
  EXPECT_EQ(stat()["used"], 1000);
}

TEST_F(PoolCommands, AFileThatIsNoSoundPoolIsRefusedAndLeftAlone) {
  const std::string other = folder / "other";
  for (const std::string& bytes :
       {std::string{}, std::string(1 << 20, 'x'), contents_of(path).substr(0, 100'000)}) {
    write_file(other, bytes);
    for (const char* subcommand : {"stat", "check", "reclaim"}) {
      const Finished run = command({subcommand, other, "--json"});
      EXPECT_EQ(run.status, 1);
      EXPECT_THAT(run.err, HasSubstr(other));
      EXPECT_EQ(Json::parse(run.out)["error"]["code"], "corrupt");
      EXPECT_TRUE(contents_of(other) == bytes);
    }
  }
}

TEST(Stat, FindsTheAnonymousPoolsOfAProcess) {
  const std::string pid = std::to_string(::getpid());
  const Finished none = command({"stat", pid});
  EXPECT_EQ(none.status, 1);
  EXPECT_THAT(none.err, HasSubstr("no shared pool"));

  const Block block = must(must(Pool::create({.size = 1 << 20, .shared = true})).allocate(123));
  const Json pools = Json::parse(command({"stat", pid, "--json"}).out)["pools"];
  ASSERT_EQ(pools.size(), 1U);
  EXPECT_EQ(pools[0]["used"], 123);
  EXPECT_EQ(command({"check", pools[0]["path"]}).status, 0);
  EXPECT_EQ(command({"reclaim", pools[0]["path"]}).status, 0);
}

}  // namespace
}  // namespace pinyard::test
