#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

#include <csignal>
#include <stdexcept>
#include <utility>

#include "stream.hpp"

namespace {

void hear_exactly(std::span<std::byte> bytes) {
  if (std::fread(bytes.data(), 1, bytes.size(), stdin) != bytes.size()) {
    throw std::runtime_error{"the sender died; the output is incomplete"};
  }
}

std::uint64_t hear_number() {
  std::uint64_t number = 0;
  hear_exactly(std::as_writable_bytes(std::span{&number, 1}));
  return number;
}

}  // namespace

Partner::Partner(const char* role, const Job& job) {
  int ends[2];
  if (::pipe2(ends, O_CLOEXEC) != 0) throw_errno("cannot make a pipe");
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, ends[0], STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&files, job.out, STDOUT_FILENO);
  char* arguments[] = {program_invocation_name, const_cast<char*>(role),
                       job.sample ? const_cast<char*>("--checksum") : nullptr, nullptr};
  const int error = ::posix_spawn(&pid_, "/proc/self/exe", &files, nullptr, arguments, environ);
  posix_spawn_file_actions_destroy(&files);
  ::close(ends[0]);
  pipe_ = ends[1];
  errno = error;
  if (error != 0) throw_errno("cannot start the receiver");
}

// After our own failure, which is the one line that the user should see.
Partner::~Partner() {
  if (pid_ != 0 && ::kill(pid_, SIGKILL) == 0) ::waitpid(pid_, nullptr, 0);
  if (pipe_ >= 0) ::close(pipe_);
}

void Partner::pour(std::span<const std::byte> bytes) {
  try {
    write_all(pipe_, bytes);
  } catch (const std::exception&) {
    finish();  // it has ended, and this tells how
    throw;
  }
}

void Partner::tell(std::span<const std::byte> message) {
  const std::uint64_t size = message.size();
  pour(std::as_bytes(std::span{&size, 1}));
  pour(message);
}

void Partner::check_alive() { reap(WNOHANG); }

void Partner::finish() {
  ::close(std::exchange(pipe_, -1));
  reap(0);
}

void Partner::finish(std::uint64_t total) {
  pour(std::as_bytes(std::span{&total, 1}));
  finish();
}

void Partner::reap(int options) {
  int status = 0;
  if (pid_ == 0 || ::waitpid(pid_, &status, options) != pid_) return;
  pid_ = 0;
  if (WIFSIGNALED(status)) {
    throw std::runtime_error{std::string{"the receiver died ("} + ::strsignal(WTERMSIG(status)) +
                             "); the output is incomplete"};
  }
  if (WEXITSTATUS(status) != 0) throw AlreadyReported{};
}

std::vector<std::byte> hear() {
  std::vector<std::byte> message(hear_number());
  hear_exactly(message);
  return message;
}

void confirm_total(std::uint64_t received) {
  if (hear_number() != received) throw std::runtime_error{"bytes went missing on the way"};
}
