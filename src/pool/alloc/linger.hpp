// A named pool ends with its last member. That one waits while messages have had no receiver yet.
#pragma once

namespace pinyard::pool {

class Core;

// At a member's end. Returns at once in a signal handler, and when SIGINT or SIGTERM comes.
void linger(Core& core) noexcept;

// So that the members of named pools that are left at exit() linger too.
void linger_at_exit() noexcept;

}  // namespace pinyard::pool
