// The parent gives a clone of each block that Python holds, and the child takes them. The parent
// waits for that, and then takes back whatever is left, so a child that fails strands nothing.
// Where the child gets no reference, as for a View, it makes a private copy while the parent waits.
// In that time it also opens the channel ends that it must not be without.
#include "fork.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>

#include "bindings.hpp"
#include "reference.hpp"

namespace pinyard::python {
namespace {

// Other forks are followed by exec, and may come from a thread without the GIL.
thread_local bool python_is_forking = false;
std::array<int, 2> done_pipe{-1, -1};

void close_end(int& end) noexcept {
  if (end >= 0) ::close(std::exchange(end, -1));
}

// Runs inside fork(), not in Python's hook, since other threads can run and make blocks after that.
void give_clones() noexcept {
  if (!python_is_forking || (Reference::all().empty() && OpensAtFork::all().empty())) return;
  const bool can_wait = ::pipe2(done_pipe.data(), O_CLOEXEC) == 0;
  for (const auto& [address, reference] : Reference::all()) {
    reference->for_child.reset();
    if (!can_wait) {
      reference->is_kept_for_child = true;
    } else if (Result<Block> clone = reference->block.clone()) {
      if (const Result<Ticket> ticket = clone->give()) reference->for_child = *ticket;
    }
  }
}

void take_back_clones() noexcept {
  if (!python_is_forking || done_pipe[0] < 0) return;
  const int forks_errno = errno;
  close_end(done_pipe[1]);
  char byte = 0;
  while (::read(done_pipe[0], &byte, 1) < 0 && errno == EINTR) {
  }
  close_end(done_pipe[0]);
  for (const auto& [address, reference] : Reference::all()) {
    if (const auto ticket = std::exchange(reference->for_child, {})) {
      (void)reference->member->pool().take(*ticket);
    }
  }
  errno = forks_errno;
}

void make_private(std::uintptr_t begin, std::uintptr_t end, bool read_only) noexcept {
  const std::size_t size = end - begin;
  auto* const pages = reinterpret_cast<void*>(begin);
  void* copy = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (copy != MAP_FAILED) {
    std::memcpy(copy, pages, size);
    if (read_only) ::mprotect(copy, size, PROT_READ);
    copy = ::mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, pages);
  }
  if (copy == MAP_FAILED) {
    std::perror("pinyard: a forked child can neither keep nor copy the arrays that it inherits");
    ::_exit(1);
  }
}

// Whether the bytes are now safe from the parent.
bool take_clone(Reference& reference) {
  const bool was_private = !reference.block && !reference.view;
  reference.block.reset();
  reference.view.reset();
  reference.is_kept_for_child = false;
  const std::optional<Ticket> ticket = std::exchange(reference.for_child, {});
  if (ticket && reference.member->join()) {
    if (Result<Block> clone = reference.member->pool().take(*ticket)) {
      reference.block = std::move(*clone);
    }
  }
  return was_private || reference.block;
}

// A copy takes whole pages, so blocks that share a page become private together.
void take_clones() {
  const auto page = static_cast<std::uintptr_t>(::getpagesize());
  const Reference::Index& all = Reference::all();
  for (auto next = all.begin(); next != all.end();) {
    auto first = next;
    const std::uintptr_t begin = first->first & -page;
    std::uintptr_t end = begin + page;
    bool safe = true;
    bool read_only = true;
    for (; next != all.end() && next->first < end; ++next) {
      end = std::max(end, (next->first + next->second->buffer.size() + page - 1) & -page);
      read_only = read_only && next->second->buffer.read_only();
      safe = take_clone(*next->second) && safe;
    }
    if (safe) continue;
    make_private(begin, end, read_only);
    for (; first != next; ++first) first->second->block.reset();
  }
}

void start_child() {
  python_is_forking = false;
  take_clones();
  for (OpensAtFork* const end : OpensAtFork::all()) end->open_in_child();
  // A byte, since the child of another thread's fork() may hold the pipe open.
  if (done_pipe[1] >= 0) [[maybe_unused]]
    const auto written = ::write(done_pipe[1], "", 1);
  for (int& end : done_pipe) close_end(end);
}

}  // namespace

std::atomic<unsigned> fork_count{0};

std::set<OpensAtFork*>& OpensAtFork::all() {
  static auto& ends = *new std::set<OpensAtFork*>;
  return ends;
}

void watch_forks() {
  static bool watching = false;
  watching = watching || ::pthread_atfork(give_clones, take_back_clones, [] { ++fork_count; }) == 0;
  if (!watching) throw std::bad_alloc{};
}

void bind_fork(py::module_& /*module*/) {
  py::module_::import("os").attr("register_at_fork")(
      py::arg("before") = py::cpp_function{[] { python_is_forking = true; }},
      py::arg("after_in_parent") = py::cpp_function{[] { python_is_forking = false; }},
      py::arg("after_in_child") = py::cpp_function{start_child});
}

}  // namespace pinyard::python
