// Every cache of the process, for what concerns them all: lost pages, fork, and shortage.
#pragma once

#include <cstddef>
#include <memory>

#include <pinyard/detail/gate.hpp>
#include <pinyard/result.hpp>
#include <pinyard/watch.hpp>

namespace pinyard::cache {

class Core;

// Makes sure that losses reach every cache, and returns the gate for one more.
Result<detail::Gate> subscribe_caches(Watch mode);

void add_to_cache_list(const std::shared_ptr<Core>& core);  // throws std::bad_alloc
void remove_from_cache_list(const Core& core) noexcept;

// A driver that marks pinned pages MADV_DONTFORK would leave the child without them.
void evict_before_fork() noexcept;

// Asks the other caches of this name to free idle entries. False if none could.
bool make_room_in_same_name(const Core& core, std::size_t entries) noexcept;

}  // namespace pinyard::cache
