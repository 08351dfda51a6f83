#include <fcntl.h>

#include <atomic>
#include <thread>

#include "base/sanitizers.hpp"
#include "host/workload.hpp"
#include "os/socket.hpp"

namespace pinyard::test {
namespace {

bool is_closed(int fd) { return ::fcntl(fd, F_GETFD) == -1; }
bool standard_fds_are_closed() { return is_closed(0) && is_closed(1) && is_closed(2); }

// Nothing can be printed there, so the body says by its result whether all was well.
void expect_with_standard_fds_closed(const std::function<bool()>& body) {
  EXPECT_TRUE(in_child([&] {
    for (const int fd : {0, 1, 2}) ::close(fd);
    ::_exit(body() ? 0 : 3);
  }));
}

TEST(StandardDescriptors, StayClosedAndCanBeRedirectedLater) {
  const TempFolder folder;
  expect_with_standard_fds_closed([&] {
    Workload workload{folder / "pool"};
    if (!eventually(standard_fds_are_closed)) return false;
    const os::Descriptor log = must(os::open_file(folder / "log", O_WRONLY | O_CREAT, 0600));
    for (const int fd : {0, 1, 2}) ::dup2(log.get(), fd);
    workload.run_once();
    return ::write(2, "kept", 4) == 4;
  });
  EXPECT_EQ(contents_of(folder / "log"), "kept");
}

TEST(StandardDescriptors, NeverTakeWhatAnotherThreadPrints) {
  if (under_sanitizer) {
    GTEST_SKIP() << "TSan reports every use of a closed descriptor, and UBSan opens pipes there";
  }
  const TempFolder folder;
  expect_with_standard_fds_closed([&] {
    std::atomic<int> landed{0};
    const std::jthread printer{[&](const std::stop_token& stop) {
      const std::uint64_t line = 1;  // fit for an eventfd too
      for (int fd = 0; !stop.stop_requested(); fd = (fd + 1) % 3) {
        if (::write(fd, &line, sizeof line) >= 0 || errno != EBADF) ++landed;
      }
    }};
    Workload workload{folder / "pool"};
    for (int round = 0; round < 20; ++round) workload.run_once();
    return landed == 0;
  });
}

TEST(StandardDescriptors, OneThatIsRedirectedDuringACallStaysOpen) {
  expect_with_standard_fds_closed([] {
    const os::Descriptor null = must(os::open_file("/dev/null", O_WRONLY));
    {
      const os::StandardFdsReserved reserved;
      ::dup2(null.get(), 1);
    }
    return is_closed(0) && ::write(1, "kept", 4) == 4 && is_closed(2);
  });
}

TEST(StandardDescriptors, AreNeitherReceivedNorAdopted) {
  expect_with_standard_fds_closed([] {
    const auto ends = must(os::socket_pair());
    std::array<std::byte, 1> byte{};
    must(os::send_message(ends[0].get(), byte, std::array{ends[0].get()}, Deadline{60s}));
    const os::Received received = must(os::receive_message(ends[1].get(), byte, Deadline{60s}));
    const os::Descriptor adopted{::open("/dev/null", O_RDONLY | O_CLOEXEC)};
    return received.descriptors.at(0).get() > 2 && adopted.get() > 2 && standard_fds_are_closed();
  });
}

}  // namespace
}  // namespace pinyard::test
