#include "cuda/owner.hpp"

#include <algorithm>

#include "support/pattern.hpp"

namespace pinyard::test {

using namespace std::chrono_literals;

ExportedBuffer OwnerSide::lend(Buffer buffer, ShareOptions options) {
  const Access both = Access::remote_read | Access::remote_write;
  const Wire handle = exports.emplace_back(must(endpoint.share(buffer, both, options))).handle();
  ExportedBuffer lent{buffer, exports.size() - 1, handle.size()};
  std::copy(handle.begin(), handle.end(), lent.bytes.begin());
  return lent;
}

Owner::Owner()
    : child_{[](Link& link) {
        use_gpu();
        OwnerSide side{must(Endpoint::create())};
        link.send(side.endpoint.address());
        for (;;) link.receive_value<Runner>()(side, link);
      }},
      address_{child_.link().receive()} {}

ExportedBuffer Owner::lend(Buffer buffer) {
  return run([=](OwnerSide& side) { return side.lend(buffer); });
}

ExportedBuffer Owner::lend_new(std::size_t size, std::uint64_t seed) {
  return run([=](OwnerSide& side) { return side.lend(allocate_filled(size, seed)); });
}

ExportedBuffer Owner::lend_pending(std::size_t size, std::uint64_t seed) {
  return run([=](OwnerSide& side) {
    const Buffer buffer = allocate_filled(size, ~seed);
    return side.lend(buffer, {.after = side.pending.emplace(buffer, seed).stream()});
  });
}

void Owner::finish_pending() {
  run([](OwnerSide& side) { side.pending->finish(); });
}

RawExport Owner::export_raw(std::size_t size) {
  return run([=](OwnerSide&) {
    RawExport raw{allocate(size)};
    CU(cuIpcGetMemHandle(&raw.handle, raw.buffer.address()));
    return raw;
  });
}

bool Owner::holds(Buffer buffer, std::uint64_t seed, std::size_t offset) {
  return run([=](OwnerSide&) { return test::holds(buffer, seed, offset); });
}

Errc Owner::revoke(const ExportedBuffer& lent, std::chrono::milliseconds wait) {
  return run([=](OwnerSide& side) {
    const auto revoked = side.exports[lent.index].revoke(wait);
    return revoked ? Errc{} : revoked.error().code();
  });
}

void Owner::revoke_and_free(const ExportedBuffer& lent) {
  EXPECT_EQ(revoke(lent, 30s), Errc{});
  reset_and_free(lent);
}

void Owner::reset_and_free(const ExportedBuffer& lent) {
  run([=](OwnerSide& side) {
    side.exports[lent.index].reset();
    release(lent.buffer);
  });
}

BorrowingTest::BorrowingTest()
    : endpoint{must(Endpoint::create())}, peer{must(endpoint.connect(owner.address()))} {
  use_gpu();
}

bool BorrowingTest::reads(const ExportedBuffer& lent, std::uint64_t seed, std::size_t offset) {
  std::vector<std::byte> bytes(lent.buffer.size());
  peer.read(lent.handle(), 0, bytes).value();
  return has_pattern(bytes, seed, offset);
}

std::size_t opens() { return cuda_double::calls("cuIpcOpenMemHandle_v2"); }

}  // namespace pinyard::test
