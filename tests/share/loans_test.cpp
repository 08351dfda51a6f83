// What a borrower can still do to its owner's memory, during a loan and after it.
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#if __has_include(<sys/rseq.h>)
#include <sys/rseq.h>
#endif

#include <algorithm>
#include <csignal>
#include <cstring>
#include <future>

#include "owner.hpp"
#include "support/files.hpp"

namespace pinyard::test {
namespace {

bool has_restartable_sequences() {
#if defined(__x86_64__) && __has_include(<sys/rseq.h>)
  return __rseq_size != 0;
#else
  return false;
#endif
}

// This process is the owner. Its child writes each loan again and again, until that ends.
class EndOfLoan : public EachMechanism {
 protected:
  static constexpr std::size_t size = 4 * MiB;
  struct Order {
    std::size_t offset = 0;
    std::size_t row = size;
    Memory memory = Memory::host;
    bool streamed = false;
  };

  EndOfLoan() { writer.link().send(owner.endpoint.address()); }

  static void write_loans(Link& link) {
    Side own{{.mechanisms = way()}};
    Peer peer = must(own.endpoint.connect(link.receive()));
    const Bytes source(size, std::byte{'P'});
    for (;;) {
      const Bytes handle = link.receive();
      const auto order = link.receive_value<Order>();
      must(configure(order.streamed ? "copy.stream_from=4K" : "copy.stream_from=1G"));
      const Buffer row{order.memory, Buffer{source}.address(), order.row};
      const Piece rows[] = {{order.offset, row, size / order.row, 0, 1}};
      Result<void> result = peer.write(handle, rows);
      link.signal();
      while (result)
        result =
            order.row == size ? peer.write(handle, order.offset, row) : peer.write(handle, rows);
      link.send_value(result.error().code());
    }
  }

  Export lend_to_writer(Order order, bool by_address = false) {
    Export loan = must(by_address ? owner.endpoint.share_all(Access::remote_write)
                                  : owner.endpoint.share(bytes, Access::remote_write));
    order.offset = by_address ? Buffer{bytes}.address() : 0;
    writer.link().send(loan.handle());
    writer.link().send_value(order);
    writer.link().await();
    return loan;
  }

  // From the end, to meet a writer that is still on its way there.
  void reuse() {
    for (std::size_t at = size; at != 0; at -= 4096) std::memset(&bytes[at - 4096], 'O', 4096);
  }
  void expect_untouched() {
    EXPECT_EQ(writer.link().receive_value<Errc>(), Errc::stale);
    EXPECT_EQ(std::memchr(bytes.data(), 'P', size), nullptr);
  }

  static constexpr Order shapes[] = {{0, size, Memory::host, false},
                                     {0, 1024, Memory::host, false},
                                     {0, size, Memory::host, true}};
  Child writer{write_loans};
  Side owner{{.mechanisms = way()}};
  std::span<std::byte> bytes = owner.allocate(size, 1);
};
INSTANTIATE_TEST_SUITE_P(Share, EndOfLoan, EndOfLoan::all(), EndOfLoan::name_of);

TEST_P(EndOfLoan, NoWriteLandsAfterIt) {
  for (int round = 0; round < 12; ++round) {
    lend_to_writer(shapes[round % 3], round % 2 != 0).reset();
    reuse();
    expect_untouched();
  }
}

TEST_P(EndOfLoan, AStoppedWriterIsFencedOffAndNotAwaited) {
  if (!has_restartable_sequences()) GTEST_SKIP() << "this needs x86-64, and a glibc that uses rseq";
  for (int round = 0; round < 12; ++round) {
    Export loan = lend_to_writer(shapes[round % 3], round % 2 != 0);
    ::usleep(300);
    stop(writer);
    if (round % 4 == 0) {
      EXPECT_OK(loan.revoke(0s));
    }
    loan.reset();
    reuse();
    ASSERT_EQ(::kill(writer.pid(), SIGCONT), 0);
    expect_untouched();
  }
}

TEST_P(EndOfLoan, ADeadWriterDoesNotHoldItUp) {
  Export loan = lend_to_writer({});
  stop(writer);
  writer.kill();
  EXPECT_OK(loan.revoke(long_enough));
}

// A copy from a window into a pool cannot be fenced.
class UnfencedWriter : public EndOfLoan {};
INSTANTIATE_TEST_SUITE_P(Share, UnfencedWriter, testing::Values("mapped"), EndOfLoan::name_of);

TEST_P(UnfencedWriter, IsAwaitedUntilItGoesOnOrDies) {
  for (const int signal : {SIGCONT, SIGKILL}) {
    Export loan;
    // Until it is caught within a write.
    for (;;) {
      loan = lend_to_writer({.memory = Memory::mmio});
      ::usleep(300);
      stop(writer);
      if (!loan.revoke(0s)) break;
      ASSERT_EQ(::kill(writer.pid(), SIGCONT), 0);
      writer.link().receive_value<Errc>();
    }
    auto ended = std::async(std::launch::async, [&] { loan.reset(); });
    EXPECT_EQ(ended.wait_for(50ms), std::future_status::timeout);
    ASSERT_EQ(::kill(writer.pid(), signal), 0);
    ended.get();
    reuse();
    if (signal == SIGCONT) expect_untouched();
  }
}

class Views : public EachMechanism {};
INSTANTIATE_TEST_SUITE_P(Share, Views, testing::Values("mapped", "xpmem"), Views::name_of);

TEST_P(Views, OfTheSameThreadDoNotHoldUpTheEndOfALoan) {
  Side own{{.mechanisms = way()}};
  Export loan = must(own.endpoint.share(own.allocate(100, 1), read_write));
  const View view =
      must(must(own.endpoint.connect(own.endpoint.address())).map(loan.handle(), read_write));
  loan.reset();
  EXPECT_TRUE(view.stale());
}

TEST_P(Views, ForReadingHaveReadOnlyPagesBesideWritableOnes) {
  for (const bool by_address : {false, true}) {
    Child borrower{[](Link& link) {
      const rlimit no_core{0, 0};
      ::setrlimit(RLIMIT_CORE, &no_core);
      Side own{{.mechanisms = way()}};
      Peer peer = must(own.endpoint.connect(link.receive()));
      const Bytes handle = link.receive();
      const auto offset = link.receive_value<std::size_t>();
      const View before = must(peer.map(handle, offset, 5000, read_write));
      for (int round = 0; round < 3; ++round)
        must(peer.map(handle, offset, 5000, Access::remote_read));
      const View view = must(peer.map(handle, offset, 5000, Access::remote_read));
      const View after = must(peer.map(handle, offset, 5000, read_write));
      fill_pattern(before.buffer().writable_bytes(), 2);
      fill_pattern(after.buffer().writable_bytes(), 3);
      link.send_value(has_pattern(view.buffer().bytes(), 3));
      std::signal(SIGSEGV, [](int) { ::_exit(42); });
      *const_cast<volatile std::byte*>(&view.buffer().bytes()[4999]) = ~view.buffer().bytes()[4999];
    }};
    Side owner{{.mechanisms = way()}};
    const auto bytes = owner.allocate(5000, 1);
    const Export loan = must(by_address ? owner.endpoint.share_all(read_write)
                                        : owner.endpoint.share(bytes, read_write));
    borrower.link().send(owner.endpoint.address());
    borrower.link().send(loan.handle());
    borrower.link().send_value(by_address ? Buffer{bytes}.address() : 0);
    EXPECT_TRUE(borrower.link().receive_value<bool>());
    EXPECT_EQ(WEXITSTATUS(borrower.wait()), 42);
    EXPECT_TRUE(has_pattern(bytes, 3));
  }
}

// Closes all that was opened after `kept`, and gives those numbers to one file of its own.
class TakenDescriptors {
 public:
  TakenDescriptors(const std::vector<bool>& kept, const std::string& path) {
    const int file = ::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    for (int number = 0; number < std::ssize(kept); ++number) {
      if (!kept[number] && number != file) numbers_.push_back(::dup2(file, number));
    }
  }
  static std::vector<bool> open_now() {
    std::vector<bool> open(64);
    for (int number = 0; number < 64; ++number) open[number] = ::fcntl(number, F_GETFD) >= 0;
    return open;
  }
  bool are_open_and_unwritten() const {
    return std::ranges::all_of(numbers_, [](int number) {
      struct stat file {};
      return ::fstat(number, &file) == 0 && S_ISREG(file.st_mode) && file.st_size == 0;
    });
  }

 private:
  std::vector<int> numbers_;
};

TEST(ClosedDescriptors, ALiveBorrowerKeepsItsLeasesAndItsViewedBlock) {
  for (const bool killed : {false, true}) {
    const TempFolder folder;
    Child borrower{[&](Link& link) {
      const std::vector<bool> kept = TakenDescriptors::open_now();
      Peer peer = must(must(Endpoint::create()).connect(link.receive()));
      View first = must(peer.map(link.receive(), read_write));
      View second = must(peer.map(link.receive(), read_write));
      const Bytes heap = link.receive();
      const TakenDescriptors taken{kept, folder / "file"};
      Bytes bytes(100);
      EXPECT_FALSE(first.stale());
      EXPECT_FAILS(peer.read(heap, 0, bytes), Errc::unsupported,
                   "has closed the connection's socket");
      link.signal();
      link.await();
      link.send_value(has_pattern(second.buffer().bytes(), 2));
      link.await();
      first.reset();
      second.reset();
      peer.reset();
      EXPECT_TRUE(taken.are_open_and_unwritten());
      link.signal();
      link.await();
    }};
    Side owner{{.mechanisms = "mapped,relay"}};
    Block block = must(owner.pool.allocate(MiB));
    fill_pattern(block.buffer().writable_bytes(), 2);
    Bytes heap(100);
    Export first = must(owner.endpoint.share(owner.allocate(100, 1), read_write));
    Export second = must(owner.endpoint.share(block.buffer(), read_write));
    const Export third = must(owner.endpoint.share(heap, read_write));
    for (const Wire bytes :
         {owner.endpoint.address(), first.handle(), second.handle(), third.handle()}) {
      borrower.link().send(bytes);
    }
    borrower.link().await();
    must(owner.endpoint.connect(owner.endpoint.address()));  // the hang-up has been served

    EXPECT_FAILS(first.revoke(10ms), Errc::timed_out);
    second.reset();
    block.reset();
    must(owner.pool.reclaim());
    for (int count = 0; count < 4; ++count) owner.allocate(MiB, 3);
    borrower.link().signal();
    EXPECT_TRUE(borrower.link().receive_value<bool>());
    if (killed) {
      borrower.kill();
      EXPECT_OK(first.revoke(long_enough));
      continue;
    }
    borrower.link().signal();
    borrower.link().await();
    EXPECT_OK(first.revoke(0s));
    borrower.link().signal();
    EXPECT_TRUE(borrower.succeeds());
  }
}

}  // namespace
}  // namespace pinyard::test
