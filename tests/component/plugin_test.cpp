#include <gmock/gmock.h>
#include <sys/stat.h>

#include <filesystem>

#include <pinyard/pinyard.hpp>
#include <pinyard/registrars/mlock.hpp>

#include "os/library.hpp"
#include "os/mapping.hpp"
#include "plugin/plugins.hpp"
#include "support/child.hpp"
#include "support/files.hpp"
#include "support/pattern.hpp"
#include "support/results.hpp"

namespace pinyard::test {
namespace {

using testing::HasSubstr;

Result<void> load_plugin(const std::string& path) { return configure("plugin_path=" + path); }

// A plug-in stays loaded, so each test takes a process of its own.
void with_plugin(const char* path, void (*body)()) {
  EXPECT_TRUE(in_child([&] {
    ASSERT_OK(load_plugin(path));
    body();
  }));
}

template <class T>
T& in_doubles(const char* symbol) {
  T* variable = nullptr;
  must(os::Library::open(PLUGINS "doubles.so")).bind(variable, symbol).value();
  return *variable;
}

void expect_refusal(const std::string& path, std::string_view reason) {
  EXPECT_TRUE(in_child([&] {
    const Result<void> loaded = load_plugin(path);
    EXPECT_FAILS(loaded, Errc::unsupported, reason);
    EXPECT_FAILS(loaded, Errc::unsupported, std::filesystem::path{path}.filename().string());
    EXPECT_TRUE(plugin::plugins().loaded.empty());
    EXPECT_OK(Pool::create({.size = 4096}));
  })) << path;
}

TEST(Plugin, TheExampleCarriesATransfer) {
  with_plugin(PLUGINS "procmem.so", [] {
    Child owner{[](Link& link) {
      std::vector<std::byte> bytes(100'001);
      fill_pattern(bytes, 1);
      Endpoint endpoint = must(Endpoint::create({.mechanisms = "procmem"}));
      const Export loan = must(endpoint.share(bytes, Access::remote_read | Access::remote_write));
      link.send(endpoint.address());
      link.send(loan.handle());
      link.await();
      EXPECT_TRUE(has_pattern(std::span{bytes}.subspan(1), 2));
    }};
    Peer peer = must(must(Endpoint::create()).connect(owner.link().receive()));
    const auto handle = owner.link().receive();
    EXPECT_EQ(must(peer.mechanism(handle)), "procmem");

    std::vector<std::byte> bytes(100'000);
    ASSERT_OK(peer.read(handle, 1, bytes));
    EXPECT_TRUE(has_pattern(bytes, 1, 1));
    const Piece rows[] = {{.offset = 7, .local = {bytes.data(), 10}, .count = 2, .stride = 500}};
    ASSERT_OK(peer.read(handle, rows));
    EXPECT_TRUE(has_pattern(std::span{bytes}.subspan(10, 10), 1, 507));
    fill_pattern(bytes, 2);
    ASSERT_OK(peer.write(handle, 1, bytes));
    owner.link().signal();
    EXPECT_TRUE(owner.succeeds());
  });
}

TEST(Plugin, ABackingServesPoolsAndIsOpenMeanwhile) {
  with_plugin(PLUGINS "doubles.so", [] {
    Pool pool = must(Pool::create({.size = 1 << 20, .shared = true}));
    EXPECT_OK(pool.allocate(100));
    EXPECT_THAT(contents_of("/proc/self/maps"), HasSubstr("from-the-double"));
    const auto large = Pool::create({.size = 9 << 20, .shared = true});
    ASSERT_FAILS(large, Errc::exhausted, "double: it holds 8 MiB");
    EXPECT_EQ(large.error().native(), 77);
    EXPECT_FAILS(Pool::create({.size = 12345, .shared = true}), Errc::invalid, "gave no file of");

    EXPECT_EQ(in_doubles<int>("backing_closes"), 0);
    pool.reset();
    EXPECT_EQ(in_doubles<int>("backing_opens"), 1);
    EXPECT_EQ(in_doubles<int>("backing_closes"), 1);
  });
}

TEST(Plugin, OneThatIsNotReadyStopsACheckpointOnlyWhileInUse) {
  with_plugin(PLUGINS "doubles.so", [] {
    const auto block = must(must(Pool::create({.size = 4096})).allocate(100));
    // Any other mode would open the plug-in's watcher, which is not ready either.
    auto cache = must(make_cache(MlockRegistrar{}, {.watch = Watch::manual}));
    ASSERT_OK(cache.acquire(block.buffer(), Access::all));
    Pool pool = must(Pool::create({.size = 1 << 20, .shared = true}));

    EXPECT_FAILS(checkpoint(Checkpoint::prepare), Errc::unsupported, "backing double");
    EXPECT_TRUE(cache.find(block.buffer(), Access::all));
    pool.reset();
    EXPECT_OK(checkpoint(Checkpoint::prepare));
  });
}

TEST(Plugin, AWatcherReportsLostPages) {
  with_plugin(PLUGINS "doubles.so", [] {
    const auto pages = must(os::Mapping::create({.size = os::page_size()}));
    const Buffer buffer{pages.data(), pages.size()};
    auto cache = must(make_cache(MlockRegistrar{}));
    const auto held = must(cache.acquire(buffer, Access::all));
    EXPECT_FALSE(held.stale());
    in_doubles<void (*)(const void*, std::size_t)>("report_lost")(pages.data(), 1);
    EXPECT_TRUE(held.stale());
  });
}

TEST(Plugin, ADeviceAllocatesClassifiesAndCopies) {
  with_plugin(PLUGINS "doubles.so", [] {
    char on_the_host = 0;
    EXPECT_EQ(must(Buffer::classify(&on_the_host, 1)).memory(), Memory::host);
    for (int round = 0; round < 2; ++round) {  // the double has room for one pool at a time
      const Block block =
          must(must(Pool::create({.size = 1 << 20, .memory = Memory::cuda})).allocate(3));
      auto* raw = reinterpret_cast<char*>(block.buffer().address());
      EXPECT_EQ(must(Buffer::classify(raw, 3)).memory(), Memory::cuda);
      char back[3] = "";
      ASSERT_OK(copy(block.buffer(), "ab"));
      ASSERT_OK(copy(back, block.buffer()));
      EXPECT_EQ(raw[0], static_cast<char>(~'a'));
      EXPECT_STREQ(back, "ab");
    }
  });
}

TEST(Plugin, TheDescriptionSaysWhyOneIsOff) {
  with_plugin(PLUGINS "doubles.so", [] {
    EXPECT_THAT(describe(),
                HasSubstr(R"("available":false,"reason":"absent: no \"card\"\u000a\ufffd")"));
  });
}

TEST(Plugin, AFaultyOneIsRefusedWhole) {
  expect_refusal(PLUGINS "newer.so", "built for version 999 of the plug-in interface");
  expect_refusal(PLUGINS "no_entry.so", "PINYARD_PLUGIN()");
  expect_refusal(PLUGINS "incomplete.so", "mechanism half lacks one of its functions");
  expect_refusal(PLUGINS "taken_name.so", "a watcher named userfaultfd already");
}

TEST(Plugin, ABrokenFileIsRefused) {
  const TempFolder folder;
  write_file(folder / "empty.so", "");
  write_file(folder / "text.so", std::string(4096, 'x'));
  write_file(folder / "cut.so", contents_of(PLUGINS "procmem.so").substr(0, 5000));
  ASSERT_EQ(::mkfifo((folder / "pipe.so").c_str(), 0600), 0);

  expect_refusal(folder / "empty.so", "not a shared library");
  expect_refusal(folder / "text.so", "not a shared library");
  expect_refusal(folder / "pipe.so", "not a shared library");
  expect_refusal(folder / "cut.so", "cut short");
  expect_refusal(folder / "absent.so", "cannot find it");
}

TEST(Plugin, AFolderLoadsItsSoundOnesOnce) {
  EXPECT_TRUE(in_child([] {
    EXPECT_FAILS(load_plugin(PLUGINS ":" PLUGINS "procmem.so"), Errc::unsupported, "incomplete.so");
    EXPECT_EQ(plugin::plugins().refusals.size(), 4U);
    EXPECT_EQ(plugin::plugins().loaded.size(), 5U);
  }));
}

}  // namespace
}  // namespace pinyard::test
