#include "faults/sweep.hpp"

#include <dlfcn.h>
#include <execinfo.h>
#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <filesystem>
#include <thread>

#include <pinyard/process.hpp>

#include "base/format.hpp"
#include "base/range.hpp"
#include "faults/heap.hpp"
#include "faults/system_calls.hpp"
#include "support/child.hpp"
#include "support/files.hpp"
#include "support/usage.hpp"
#include "watch/state.hpp"

namespace pinyard::test {
namespace {

constexpr std::array leftover_names{"heap bytes", "mapped bytes", "descriptors", "threads",
                                    "locked bytes"};
using Leftovers = std::array<std::size_t, leftover_names.size()>;

// Shared with the trial's process.
struct Trial {
  Fault fault;
  Leftovers leftovers{};
};

// glibc keeps the stacks of ended threads. With enough of them kept, a trial adds none.
void fill_stack_cache() {
  std::array<std::jthread, 4> threads;
  for (std::jthread& thread : threads) thread = std::jthread{[] {}};
}

Leftovers count_leftovers() {
  const std::size_t heap = live_heap_bytes();
  const std::size_t growing = status_bytes("VmStk") + reinterpret_cast<std::uintptr_t>(::sbrk(0));
  return {heap, status_bytes("VmSize") - growing, descriptor_count(), thread_count(),
          status_bytes("VmLck")};
}

class Sweep {
 public:
  Sweep(Failing kind, Scenario scenario, Settings settings)
      : kind_{kind}, scenario_{scenario}, settings_{settings} {
    void* caller = nullptr;
    ::backtrace(&caller, 1);  // its first use allocates
  }
  Sweep(const Sweep&) = delete;
  ~Sweep() { ::munmap(trial_, sizeof(Trial)); }

  bool struck() const { return trial_->fault.struck; }

  // A system call's number, or offsets for addr2line.
  std::string where() const {
    const Fault& fault = trial_->fault;
    if (kind_ == Failing::system_call) return concat("system call ", fault.system_call.load());
    std::string offsets = "allocation at";
    for (const void* call : std::span{fault.allocating_calls}.subspan(3)) {
      Dl_info file{};
      if (::dladdr(call, &file) == 0 || std::strstr(file.dli_fname, ".so") != nullptr) continue;
      offsets +=
          concat(" ", Hex{Range::of(call, 0).begin - Range::of(file.dli_fbase, 0).begin - 1});
    }
    return offsets;
  }

  // What went wrong; empty if nothing did. The ordinal 0 comes first, and sets the standard.
  std::string try_failing(std::size_t ordinal) {
    new (trial_) Trial{{kind_, ordinal}};
    const auto lived = in_child([&] { live_through_trial(); });
    std::string wrong = lived ? "" : concat(" it ended with ", lived.message());
    if (std::filesystem::remove(path_) || !std::filesystem::is_empty(folder_.path())) {
      wrong += " it left a file";
    }
    if (ordinal == 0) standard_ = trial_->leftovers;
    for (std::size_t i = 0; lived && i < standard_.size(); ++i) {
      const auto excess = static_cast<std::ptrdiff_t>(trial_->leftovers[i] - standard_[i]);
      if (excess > 0) wrong += concat(" it leaked ", leftover_names[i], ": ", excess);
    }
    return wrong;
  }

 private:
  void live_through_trial() {
    const std::size_t inherited_heap = live_heap_bytes();
    ::alarm(8);
    ::mallopt(M_ARENA_MAX, 1);
    if (settings_ == Settings::read) configure("").value();
    if (kind_ == Failing::system_call && !supervise_system_calls()) {
      throw std::runtime_error{"seccomp refuses the filter"};
    }
    for (Fault* fault : {&trial_->fault, static_cast<Fault*>(nullptr)}) {
      current_fault = fault;
      scenario_(path_);
      // The janitor may still hold an ended cache. One made meanwhile would need a hazard ring of
      // its own, and the process keeps every ring for reuse.
      if (const watch::State* state = watch::State::existing()) state->janitor.await_idle();
    }
    current_fault = nullptr;
    // What the process keeps for its watcher would hide a leak in a trial that has fewer watchers.
    checkpoint(Checkpoint::prepare).value();
    fill_stack_cache();
    while (::dlerror() != nullptr) continue;  // the loader keeps its last message
    // A thread that has been joined may still be listed.
    eventually([this] { return thread_count() == (kind_ == Failing::system_call ? 2 : 1); });
    trial_->leftovers = count_leftovers();
    trial_->leftovers[0] -= inherited_heap;
  }

  Failing kind_;
  Scenario scenario_;
  Settings settings_;
  TempFolder folder_;
  std::string path_ = folder_ / "file";
  Trial* trial_ = static_cast<Trial*>(
      ::mmap(nullptr, sizeof(Trial), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  Leftovers standard_{};
};

}  // namespace

testing::AssertionResult survives_each(Failing kind, Scenario scenario, Settings settings,
                                       std::size_t most_calls) {
  Sweep sweep{kind, scenario, settings};
  if (const std::string wrong = sweep.try_failing(0); !wrong.empty()) {
    return testing::AssertionFailure() << "without a fault: " << wrong;
  }
  std::string report;
  std::size_t struck = 0;
  while (struck < most_calls) {
    if (const std::string wrong = sweep.try_failing(struck + 1); !wrong.empty()) {
      report += concat("\ncall ", struck + 1, " (", sweep.where(), "):", wrong);
    }
    if (!sweep.struck()) break;
    ++struck;
  }
  std::printf("%zu calls failed in turn\n", struck);
  if (struck == 0) report += "no fault struck";
  return report.empty() ? testing::AssertionSuccess() : testing::AssertionFailure() << report;
}

}  // namespace pinyard::test
