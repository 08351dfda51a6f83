// The handlers for fork() and exit().
//
// Exit is handled like a crash: drivers tear themselves down in an order that nobody controls, so
// from then on no registrar is called, and the kernel frees what is pinned.
#pragma once

#include <memory>

#include <pinyard/detail/untyped_cache.hpp>

namespace pinyard::cache {

// Handlers run newest first. Each call puts ours ahead of those of every driver set up so far: of
// its teardown at exit, and of the locks that it takes for a fork.
// `driver` tells the callers apart, for each has a bounded number of turns.
void renew_handlers(const void* driver) noexcept;

bool is_exiting() noexcept;

// Never destroys the registrar, and keeps it where a leak checker finds it.
void keep_for_ever(std::unique_ptr<detail::UntypedRegistrar> registrar) noexcept;

}  // namespace pinyard::cache
