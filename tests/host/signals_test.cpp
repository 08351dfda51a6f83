#include <sys/time.h>

#include <csignal>

#include "base/deadline.hpp"
#include "host/workload.hpp"
#include "os/futex.hpp"

namespace pinyard::test {
namespace {

// As a profiler's timer, but faster than any of the library's naps.
void start_signal_storm() {
  struct sigaction action {};
  action.sa_handler = [](int) {};
  ::sigaction(SIGALRM, &action, nullptr);
  const itimerval often{{0, 100}, {0, 100}};
  ::setitimer(ITIMER_REAL, &often, nullptr);
}

// The test's own time-out catches a wait that signals prolong without end.
template <class Call>
void expect_whole_wait(Call call) {
  const Deadline earliest{100ms};
  EXPECT_FAILS(call(100ms), Errc::timed_out);
  EXPECT_TRUE(earliest.passed());
}

TEST(Signals, ShortenNoWaitOfAChannelOrALoan) {
  const TempFolder folder;
  EXPECT_TRUE(in_child([&] {
    start_signal_storm();
    Workload workload{folder / "pool"};
    expect_whole_wait([&](auto wait) { return workload.receiver.receive(wait); });
    expect_whole_wait([&](auto wait) { return workload.loan.revoke(wait); });
    Block job;
    do job = must(workload.anonymous.allocate(1));
    while (workload.sender.send(job, 0s));
    expect_whole_wait([&](auto wait) { return workload.sender.send(job, wait); });

    const Deadline earliest{100ms};
    os::sleep_for(100ms);
    EXPECT_TRUE(earliest.passed());
  }));
}

TEST(Signals, ShortenNoWaitForAStoppedOwner) {
  Child owner{[](Link& link) {
    Endpoint endpoint = must(Endpoint::create({.mechanisms = "relay"}));
    const Export loan = must(endpoint.share(Buffer{"bytes", 5}, Access::remote_read));
    link.send(endpoint.address());
    link.send(loan.handle());
    link.await();
  }};
  const auto address = owner.link().receive();
  const auto handle = owner.link().receive();
  EXPECT_TRUE(in_child([&] {
    Endpoint endpoint = must(Endpoint::create());
    Peer peer = must(endpoint.connect(address));
    std::array<char, 5> bytes{};
    ASSERT_OK(peer.read(handle, 0, bytes));
    ::kill(owner.pid(), SIGSTOP);
    ASSERT_OK(configure("share.timeout_ms=100"));
    ASSERT_TRUE(eventually([&] { return !peer.read(handle, 0, bytes); }));
    start_signal_storm();
    expect_whole_wait([&](auto) { return peer.read(handle, 0, bytes); });
    expect_whole_wait([&](auto) { return endpoint.connect(address); });
  }));
}

TEST(Signals, DoNotKeepAFileFromBeingReserved) {
  const TempFolder folder{"/dev/shm"};
  EXPECT_TRUE(in_child([&] {
    start_signal_storm();
    EXPECT_OK(Pool::create({.size = 16 * MiB, .path = folder / "pool"}));
  }));
}

}  // namespace
}  // namespace pinyard::test
