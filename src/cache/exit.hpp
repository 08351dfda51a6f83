// Exit is handled like a crash: drivers tear themselves down in an order that nobody controls, so
// from then on no registrar is called, and the kernel frees what is pinned.
#pragma once

#include <memory>

#include <pinyard/detail/untyped_cache.hpp>

namespace pinyard::cache {

// Exit handlers run in reverse order, so each call makes is_exiting() turn true before the
// handlers and static destructors of everything that was set up so far.
void watch_for_exit() noexcept;

bool is_exiting() noexcept;

// Never destroys the registrar, and keeps it where a leak checker finds it.
void keep_for_ever(std::unique_ptr<detail::UntypedRegistrar> registrar) noexcept;

}  // namespace pinyard::cache
