// A second process for a benchmark.
#pragma once

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstddef>
#include <system_error>

namespace bench {

inline void require(bool succeeded, const char* what) {
  if (!succeeded) throw std::system_error{errno, std::generic_category(), what};
}

// Memory that a partner shares, taken as it is touched, and kept until the program ends.
inline void* shared_memory(std::size_t size) {
  void* memory = ::mmap(nullptr, size, PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(memory != MAP_FAILED, "mmap");
  return memory;
}

// Runs body(ready) in a child until this object ends. The constructor waits for its call of
// ready().
class Partner {
 public:
  template <class Body>
  explicit Partner(Body body) {
    int ends[2];
    require(::pipe(ends) == 0, "pipe");
    pid_ = ::fork();
    require(pid_ >= 0, "fork");
    if (pid_ == 0) {
      ::prctl(PR_SET_PDEATHSIG, SIGKILL);
      body([&] { require(::write(ends[1], "!", 1) == 1, "write"); });
      ::_exit(0);
    }
    ::close(ends[1]);
    char mark = 0;
    require(::read(ends[0], &mark, 1) == 1, "the partner did not start");
    ::close(ends[0]);
  }
  Partner(const Partner&) = delete;
  Partner& operator=(const Partner&) = delete;
  ~Partner() {
    ::kill(pid_, SIGKILL);
    ::waitpid(pid_, nullptr, 0);
  }

 private:
  pid_t pid_;
};

}  // namespace bench
