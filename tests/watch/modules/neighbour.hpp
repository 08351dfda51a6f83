// Another library's registration cache, in a module, since some patch libc as they are loaded.
#pragma once

#include <cstdint>

extern "C" {
bool neighbour_start();
// Acquires and releases a page. The result changes when that took a new registration.
std::uint64_t neighbour_register(void* page);
void neighbour_stop();
}
