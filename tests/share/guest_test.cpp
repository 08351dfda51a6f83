// Yama, and a real PCI window. It runs as root in the guest.
#include <pinyard/pool.hpp>
#include <pinyard/share.hpp>

#include "support/child.hpp"
#include "support/files.hpp"
#include "support/pattern.hpp"
#include "support/restrictions.hpp"
#include "support/results.hpp"

namespace pinyard::test {
namespace {

constexpr std::size_t size = 100'001;

// Two siblings of one ordinary user, of whom the second must get there by `mechanism`.
void expect_between_siblings(bool allow_any_ptracer, const std::function<Buffer()>& make_buffer,
                             std::string_view mechanism, std::string_view why_not_cma = {}) {
  Child owner{[&](Link& link) {
    const Buffer buffer = make_buffer();
    std::vector<std::byte> bytes(size);
    fill_pattern(bytes, 1);
    must(copy(buffer, bytes));
    become_ordinary_user();
    Endpoint endpoint = must(Endpoint::create({.allow_any_ptracer = allow_any_ptracer}));
    const Export loan = must(endpoint.share(buffer, Access::all));
    link.send(endpoint.address());
    link.send(loan.handle());
    link.await();
    must(copy(bytes, buffer));
    EXPECT_TRUE(has_pattern(bytes, 2));
  }};
  const auto address = owner.link().receive();
  const auto handle = owner.link().receive();
  EXPECT_TRUE(in_child([&] {
    become_ordinary_user();
    Peer peer = must(must(Endpoint::create()).connect(address));
    EXPECT_EQ(must(peer.mechanism(handle)), mechanism);
    if (!why_not_cma.empty()) {
      EXPECT_FAILS(peer.supports("cma"), Errc::unsupported, why_not_cma);
    }
    std::vector<std::byte> bytes(size);
    EXPECT_OK(peer.read(handle, 0, bytes));
    EXPECT_TRUE(has_pattern(bytes, 1));
    fill_pattern(bytes, 2);
    EXPECT_OK(peer.write(handle, 0, bytes));
  }));
  owner.link().signal();
  EXPECT_TRUE(owner.succeeds());
}

Buffer on_heap() {
  static std::vector<std::byte> bytes(size);
  return bytes;
}

Buffer in_pool(const PoolOptions& options) {
  static const Block block = must(must(Pool::create(options)).allocate(size));
  return block.buffer();
}

class Yama : public testing::Test {
 protected:
  void SetUp() override {
    if (!contents_of("/proc/sys/kernel/hostname").starts_with("guest")) {
      GTEST_SKIP() << "it changes the whole machine's ptrace rules, so it runs only in the guest";
    }
  }
  static void set_scope(const char* scope) {
    write_file("/proc/sys/kernel/yama/ptrace_scope", scope);
  }
};

TEST_F(Yama, WithoutItSiblingsUseCma) {
  set_scope("0");
  expect_between_siblings(false, on_heap, "cma");
}

TEST_F(Yama, ScopeOneFallsBackToTheRelayAndNamesTheCure) {
  set_scope("1");
  expect_between_siblings(false, on_heap, "relay", "allow_any_ptracer");
}

TEST_F(Yama, ScopeOneAllowsCmaWhenTheOwnerDoes) {
  set_scope("1");
  expect_between_siblings(true, on_heap, "cma");
}

TEST_F(Yama, ScopeTwoLeavesTheRelayAndPools) {
  set_scope("2");
  expect_between_siblings(true, on_heap, "relay", "Yama");
  expect_between_siblings(
      false, [] { return in_pool({.size = 1 << 20, .shared = true}); }, "mapped");
}

TEST(ShareInGuest, APoolOfHugePagesIsMapped) {
  expect_between_siblings(
      false, [] { return in_pool({.size = 4 << 20, .shared = true, .page_size = 2 << 20}); },
      "mapped");
}

TEST(ShareInGuest, ABlockInAPciWindowIsRelayed) {
  const char* bar = "/sys/bus/pci/devices/0000:00:10.0/resource2";
  expect_between_siblings(
      false, [bar] { return in_pool({.size = 1 << 20, .memory = Memory::mmio, .path = bar}); },
      "relay");
}

}  // namespace
}  // namespace pinyard::test
