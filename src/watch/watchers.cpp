#include "watch/watchers.hpp"

#include "base/lifetime.hpp"
#include "settings/watch.hpp"
#include "watch/arch/arch.hpp"
#include "watch/hooks.hpp"
#include "watch/libc_code.hpp"
#include "watch/state.hpp"

namespace pinyard::watch {
namespace {

Result<void> require_setting(const settings::Flag& flag) noexcept {
  if (flag.get()) return {};
  return fail(Errc::unsupported, "the setting ", flag.declaration().key, " is off; turn it on");
}

const char* obstacle_to_patching() {
  if (!arch::supported) return "libc is patched on x86-64 and aarch64 only";
  if (survey().sanitizer) return "no code is patched under a sanitizer; use a build without one";
  if (survey().valgrind) return "no code is patched under valgrind; run without it";
  if (survey().functions.front().code.empty()) {
    return "libc is not a shared library here; link without -static";
  }
  return nullptr;
}

class HooksWatcher final : public component::Watcher {
 public:
  HooksWatcher() noexcept : Watcher{{.name = "hooks", .priority = 60, .checkpoint_ready = true}} {}

  Result<void> query() override {
    PINYARD_TRY(require_setting(settings::watch_hooks));
    const char* obstacle = obstacle_to_patching();
    return obstacle != nullptr ? fail(Errc::unsupported, obstacle) : Result<void>{};
  }

 private:
  Result<void> open() override { return install_hooks(); }
};

class UserfaultWatcher final : public component::Watcher {
 public:
  UserfaultWatcher() noexcept
      : Watcher{{.name = "userfaultfd", .priority = 50, .checkpoint_ready = true}} {}

  Result<void> query() override {
    PINYARD_TRY(require_setting(settings::watch_userfaultfd));
    if (survey().valgrind) {
      return fail(Errc::unsupported,
                  "valgrind runs one thread at a time, so an unmap would hang; run without it");
    }
    PINYARD_TRY(Userfault::open_descriptor());
    return {};
  }

 private:
  Result<void> open() override { return State::obtain().userfault.start(); }
  void close() noexcept override { State::existing()->userfault.stop(); }
};

}  // namespace

component::Watcher& hooks_watcher() noexcept { return immortal<HooksWatcher>(); }

component::Watcher& userfault_watcher() noexcept { return immortal<UserfaultWatcher>(); }

}  // namespace pinyard::watch
