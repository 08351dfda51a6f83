#include "owner.hpp"

#include <sys/wait.h>

#include <csignal>

namespace pinyard::test {
namespace {

constexpr std::size_t arena_size = 160 * MiB;

Endpoint make_endpoint(const EndpointOptions& options) {
  if (options.mechanisms.starts_with("xpmem") && !real_xpmem()) {
    must(configure("xpmem.library = \"" XPMEM_DOUBLE "\""));
  }
  return must(Endpoint::create(options));
}

}  // namespace

bool real_xpmem() { return std::getenv("REAL_XPMEM") != nullptr; }

Bytes patterned(std::size_t size, std::uint64_t seed) {
  Bytes bytes(size);
  fill_pattern(bytes, seed);
  return bytes;
}

void stop(const Child& process) {
  ASSERT_EQ(::kill(process.pid(), SIGSTOP), 0);
  ASSERT_EQ(::waitpid(process.pid(), nullptr, WUNTRACED), process.pid());
}

std::string EachMechanism::name_of(const testing::TestParamInfo<std::string_view>& row) {
  const char* kind = real_xpmem() ? "_module" : "_double";
  return std::string{row.param} + (row.param == "xpmem" ? kind : "");
}

Side::Side(const EndpointOptions& options) : endpoint{make_endpoint(options)} {
  if (options.mechanisms.starts_with("mapped")) {
    pool = must(Pool::create({.size = arena_size, .shared = true}));
    return;
  }
  if (options.mechanisms.starts_with("xpmem") && !real_xpmem()) {
    file_ = must(os::sealed_memfd("arena", arena_size));
  }
  arena_ =
      must(os::Mapping::create({.size = arena_size, .fd = file_.get(), .alignment = 32 * MiB}));
}

std::span<std::byte> Side::allocate(std::size_t size, std::uint64_t seed) {
  std::span<std::byte> bytes;
  if (pool) {
    blocks_.push_back(must(pool.allocate(size, os::page_size())));
    bytes = blocks_.back().buffer().writable_bytes();
  } else {
    bytes = must(Buffer{arena_.data(), arena_.size()}.slice(used_, size)).writable_bytes();
    used_ += align_up(size, os::page_size());
  }
  fill_pattern(bytes, seed);
  return bytes;
}

Owner::Owner(const EndpointOptions& options, Link& to_borrower) : Side{options}, link{to_borrower} {
  link.send(endpoint.address());
}

Export Owner::lend(Buffer buffer, Access access) {
  Export loan = must(endpoint.share(buffer, access));
  link.send(loan.handle());
  return loan;
}

void Owner::pause() const {
  link.signal();
  link.await();
}

Borrower::Borrower(const EndpointOptions& options, const Script& script,
                   const std::function<void()>& prepare_owner)
    : owner{[&](Link& link) {
        if (prepare_owner) prepare_owner();
        Owner side{options, link};
        link.await();
        script(side);
      }},
      address{owner.link().receive()},
      endpoint{make_endpoint({.mechanisms = options.mechanisms})},
      peer{must(endpoint.connect(address))} {
  resume();
}

void Borrower::step() {
  resume();
  await_pause();
}

void Borrower::finish() {
  resume();
  EXPECT_TRUE(owner.succeeds());
}

testing::AssertionResult Borrower::sees(Wire handle, std::size_t size, std::uint64_t seed) {
  Bytes bytes(size);
  if (const auto read = succeeded(peer.read(handle, 0, bytes)); !read) return read;
  if (has_pattern(bytes, seed)) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "the read succeeded with the wrong bytes";
}

Borrower::Script lends(std::size_t size, Access access) {
  return [size, access](Owner& owner) {
    const Export loan = owner.lend(owner.allocate(size, 1), access);
    owner.link.await();
  };
}

}  // namespace pinyard::test
