#include <sys/syscall.h>

#include "command/command.hpp"
#include "support/files.hpp"
#include "support/restrictions.hpp"

#ifdef CUDA_DOUBLE
#include "cuda/double/control.hpp"
#endif

namespace pinyard::test {
namespace {

struct Diagnosis {
  explicit Diagnosis(const std::function<void()>& prepare = {})
      : run{command({"doctor", "--json"}, prepare)}, json(Json::parse(run.out)) {}

  std::string operator()(const std::string& trial, const char* field = "verdict") const {
    return named(json.at("trials"), trial).at(field);
  }

  Finished run;
  Json json;
};

TEST(Doctor, FindsTheThreeVerbsWorkingAndACureForTheRest) {
  const Diagnosis found;
  EXPECT_EQ(found.run.status, 0) << found.run.out;
  for (const char* name : {"settings", "shared pool", "share: mapped", "share: relay"}) {
    EXPECT_EQ(found(name), "works") << found(name, "detail");
  }
  for (const char* name : {"watcher", "pinning", "io_uring", "RDMA", "huge pages", "shmem THP",
                           "/dev/shm", "CUDA", "share: cma", "share: xpmem"}) {
    if (found(name) == "works") continue;
    EXPECT_NE(found(name, "cost"), "") << name;
    EXPECT_NE(found(name, "cure"), "") << name;
  }
  EXPECT_THAT(command({"doctor"}).out, HasSubstr("Register, Allocate and Share all work here."));
}

TEST(Doctor, SeesWhatAContainerDeniesAndStillSucceeds) {
  const Diagnosis found{[] {
    deny_syscalls(
        {SYS_userfaultfd, SYS_io_uring_setup, SYS_process_vm_readv, SYS_process_vm_writev}, EPERM);
  }};
  EXPECT_EQ(found.run.status, 0) << found.run.out;
  EXPECT_NE(found("watcher"), "works");
  EXPECT_THAT(found("watcher", "cure"), HasSubstr("userfaultfd"));
  EXPECT_EQ(found("io_uring"), "off");
  EXPECT_EQ(found("share: cma"), "off");
  EXPECT_THAT(found("share: cma", "cure"), HasSubstr("SYS_PTRACE"));
  EXPECT_EQ(found("share: relay"), "works");
}

TEST(Doctor, NamesBothCuresWhereOnlyPoolsAreCached) {
  const Diagnosis found{[] {
    deny_syscalls({SYS_userfaultfd}, EPERM);
    ::setenv("PINYARD_WATCH_TRUST_LIBC", "false", 1);
  }};
  EXPECT_THAT(found("watcher", "cost"), HasSubstr("only pool memory is cached"));
  EXPECT_THAT(found("watcher", "cure"), HasSubstr("seccomp"));
  if (found("watcher") == "limited") {  // the hooks work: not under a sanitizer
    EXPECT_THAT(found("watcher", "cure"), HasSubstr("Watch::hooks, or set watch.trust_libc"));
  }
}

TEST(Doctor, GivesTheTrueReasonWhyHooksAreOff) {
  const Diagnosis found{with_variable("PINYARD_WATCH_HOOKS", "false")};
  EXPECT_THAT(found("watcher", "detail"), HasSubstr("the setting watch.hooks is off"));
  EXPECT_THAT(found("watcher", "cure"), testing::StartsWith("Hooks: turn it on."));
}

TEST(Doctor, FailsWhenAVerbDoes) {
  const Diagnosis found{[] { deny_syscalls({SYS_memfd_create}, EPERM); }};
  EXPECT_EQ(found.run.status, 1);
  EXPECT_EQ(found.json["verbs"]["register"], true);
  EXPECT_EQ(found.json["verbs"]["allocate"], false);
  EXPECT_THAT(found("shared pool", "cure"), HasSubstr("memfd_create"));
}

#ifdef CUDA_DOUBLE
TEST(Doctor, TriesCudaOnTheDoubleOfItsDriver) {
  const TempFolder card;
  const Diagnosis found{[&] {
    ::setenv("PINYARD_CUDA_LIBRARY", CUDA_DOUBLE, 1);
    ::setenv(cuda_double::card_variable, card.path().c_str(), 1);
  }};
  EXPECT_EQ(found("CUDA"), "works") << found("CUDA", "detail");
  EXPECT_EQ(found("share: cuda"), "works") << found("share: cuda", "detail");
}
#endif

TEST(Doctor, BlamesABadSettingOnce) {
  const Diagnosis found{with_variable("PINYARD_LOG_LEVEL", "loud")};
  EXPECT_EQ(found.run.status, 1);
  EXPECT_EQ(found.json["trials"].size(), 1U);
  EXPECT_THAT(found("settings", "detail"), HasSubstr("PINYARD_LOG_LEVEL"));
}

}  // namespace
}  // namespace pinyard::test
