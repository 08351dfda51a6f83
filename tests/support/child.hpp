// Other processes in a test.
#pragma once

#include <gtest/gtest.h>
#include <sys/types.h>

#include <functional>
#include <string>
#include <vector>

#include <pinyard/buffer.hpp>

#include "os/descriptor.hpp"

namespace pinyard::test {

pid_t fork_process();  // fork(), also under ASan in a process with threads

// One end of a connection between a test and its child. Failure, or a minute's silence, throws.
class Link {
 public:
  Link() = default;
  explicit Link(os::Descriptor socket) : socket_{std::move(socket)} {}

  void send(Wire bytes) const;  // up to 64 KiB
  std::vector<std::byte> receive() const;

  template <class T>
  void send_value(const T& value) const {
    send(std::as_bytes(std::span{&value, 1}));
  }
  template <class T>
  T receive_value() const {
    T value{};
    receive_exactly(std::as_writable_bytes(std::span{&value, 1}));
    return value;
  }

  void signal() const { send_value('!'); }
  void await() const { receive_value<char>(); }

 private:
  void receive_exactly(std::span<std::byte> into) const;

  os::Descriptor socket_;
};

// A forked process. It fails if its body throws or fails an assertion, and dies with the test.
class Child {
 public:
  explicit Child(const std::function<void(Link&)>& body);
  Child(Child&& other) noexcept;
  ~Child() { kill(); }

  pid_t pid() const { return pid_; }
  Link& link() { return link_; }

  int wait();  // waitpid's status
  testing::AssertionResult succeeds();
  void kill();  // SIGKILL, and waits

 private:
  pid_t pid_ = -1;
  Link link_;
};

// EXPECT_TRUE(in_child([] { ... })), for a body that changes its process for good.
testing::AssertionResult in_child(const std::function<void()>& body);

struct Finished {
  int status;  // the exit status, or 128 plus the signal
  std::string out;
  std::string err;
};

// Runs a program to its end. `prepare` runs in the new process first.
Finished run_program(const std::vector<std::string>& arguments,
                     const std::function<void()>& prepare = {});

// Polls a condition for up to 30 seconds.
bool eventually(const std::function<bool()>& condition);

}  // namespace pinyard::test
