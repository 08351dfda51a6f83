#include "os/fork.hpp"

#include <pthread.h>

#include "os/fork_handlers.hpp"
#include "os/mapping.hpp"

namespace pinyard::os {
namespace {

using GenerationWord = std::atomic<std::uint64_t>;

constinit GenerationWord newest_generation{0};  // inherited, so a child counts on from its parent
constinit GenerationWord plain_word{0};         // stands in where the kernel cannot wipe a page
pthread_once_t generation_once = PTHREAD_ONCE_INIT;

void wipe_generation() noexcept { generation_word.load()->store(0); }

void make_generation_word() noexcept {
  auto page = Mapping::create({.size = page_size()});
  if (page && ::madvise(page->data(), page->size(), MADV_WIPEONFORK) == 0) {
    generation_word.store(new (page->release().pointer()) GenerationWord{0});
  }
  // Emulators accept MADV_WIPEONFORK and ignore it.
  static constexpr ForkHandlers handlers{.child = wipe_generation};
  set_fork_handlers(ForkStep::generation, handlers);
}

}  // namespace

constinit std::atomic<GenerationWord*> generation_word{&plain_word};

std::uint64_t process_generation() noexcept {
  ::pthread_once(&generation_once, make_generation_word);
  GenerationWord& word = *generation_word.load();
  std::uint64_t generation = word.load();
  if (generation != 0) return generation;
  const std::uint64_t next = ++newest_generation;
  return word.compare_exchange_strong(generation, next) ? next : generation;
}

Error forked_error(const char* what) noexcept {
  return fail(Errc::forked, "this ", what, " was inherited through fork(); make a new one here");
}

}  // namespace pinyard::os
