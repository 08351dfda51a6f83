#include "support/child.hpp"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <stdexcept>
#include <thread>

#include "base/format.hpp"
#include "base/sanitizers.hpp"
#include "os/socket.hpp"
#include "support/usage.hpp"

namespace pinyard::test {
namespace {

constexpr std::chrono::seconds link_patience{60};

int failures_so_far() {
  const testing::TestInfo* test = testing::UnitTest::GetInstance()->current_test_info();
  if (test == nullptr) return 0;
  int failures = 0;
  for (int i = 0; i < test->result()->total_part_count(); ++i) {
    failures += test->result()->GetTestPartResult(i).failed() ? 1 : 0;
  }
  return failures;
}

[[noreturn]] void live_as_child(const std::function<void(Link&)>& body, Link link) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  const int inherited = failures_so_far();
  bool threw = false;
  try {
    body(link);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "child %d: %s\n", ::getpid(), error.what());
    threw = true;
  }
  std::fflush(nullptr);
  ::_exit(threw || failures_so_far() > inherited ? 1 : 0);
}

std::string captured_text(const os::Descriptor& file) {
  return os::read_file(concat("/proc/self/fd/", file.get()), SIZE_MAX).value();
}

}  // namespace

// ASan's allocator does not lock itself for fork(), so a child hangs on any lock that another
// thread held. Threads allocate as they start. Some tests keep theirs busy, hence the limit.
pid_t fork_process() {
  const Deadline deadline{std::chrono::milliseconds{500}};
  while (under_asan && awake_thread_count() > 1 && !deadline.passed()) {
    std::this_thread::sleep_for(std::chrono::milliseconds{1});
  }
  return ::fork();
}

// A leading byte lets an empty message through.
void Link::send(Wire bytes) const {
  std::vector<std::byte> message(1);
  message.insert(message.end(), bytes.begin(), bytes.end());
  os::send_message(socket_.get(), message, {}, Deadline{link_patience}).value();
}

std::vector<std::byte> Link::receive() const {
  std::vector<std::byte> message(65537);
  const auto got = os::receive_message(socket_.get(), message, Deadline{link_patience}).value();
  return {message.data() + 1, message.data() + got.size};
}

void Link::receive_exactly(std::span<std::byte> into) const {
  const std::vector<std::byte> message = receive();
  if (message.size() != into.size()) throw std::runtime_error{"a message of another size"};
  std::copy(message.begin(), message.end(), into.begin());
}

Child::Child(const std::function<void(Link&)>& body) {
  int ends[2];
  if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) {
    throw std::runtime_error{"socketpair failed"};
  }
  os::Descriptor ours{ends[0]};
  os::Descriptor theirs{ends[1]};
  std::fflush(nullptr);
  pid_ = fork_process();
  if (pid_ < 0) throw std::runtime_error{"fork failed"};
  if (pid_ == 0) {
    ours.reset();
    live_as_child(body, Link{std::move(theirs)});
  }
  link_ = Link{std::move(ours)};
}

Child::Child(Child&& other) noexcept
    : pid_{std::exchange(other.pid_, -1)}, link_{std::move(other.link_)} {}

int Child::wait() {
  int status = -1;
  if (pid_ > 0) TEMP_FAILURE_RETRY(::waitpid(pid_, &status, 0));
  pid_ = -1;
  return status;
}

testing::AssertionResult Child::succeeds() {
  const int status = wait();
  if (status == 0) return testing::AssertionSuccess();
  if (WIFEXITED(status)) return testing::AssertionFailure() << "exit " << WEXITSTATUS(status);
  return testing::AssertionFailure() << "signal " << WTERMSIG(status);
}

void Child::kill() {
  if (pid_ > 0) ::kill(pid_, SIGKILL);
  wait();
}

testing::AssertionResult in_child(const std::function<void()>& body) {
  return Child{[&](Link&) { body(); }}.succeeds();
}

Finished run_program(const std::vector<std::string>& arguments,
                     const std::function<void()>& prepare) {
  const os::Descriptor out{::memfd_create("out", MFD_CLOEXEC)};
  const os::Descriptor err{::memfd_create("err", MFD_CLOEXEC)};
  std::vector<char*> argv;
  argv.reserve(arguments.size() + 1);
  for (const std::string& argument : arguments) argv.push_back(const_cast<char*>(argument.c_str()));
  argv.push_back(nullptr);
  Child child{[&](Link&) {
    ::dup2(out.get(), STDOUT_FILENO);
    ::dup2(err.get(), STDERR_FILENO);
    if (prepare) prepare();
    ::execvp(argv[0], argv.data());
    throw std::runtime_error{"cannot run " + arguments[0]};
  }};
  const int status = child.wait();
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), captured_text(out),
          captured_text(err)};
}

bool eventually(const std::function<bool()>& condition) {
  const Deadline deadline{std::chrono::seconds{30}};
  while (!condition()) {
    if (deadline.passed()) return false;
    ::usleep(1000);
  }
  return true;
}

}  // namespace pinyard::test

// Tests fork while the library's threads run, and their children start threads of their own. Nor
// can each of those children sleep for a second as it exits.
extern "C" __attribute__((visibility("default"))) const char* __tsan_default_options() {
  return "die_after_fork=0:halt_on_error=1:atexit_sleep_ms=0";
}
