// Another library's registration cache, in a module, since some patch libc as they are loaded.
#pragma once

#include <cstdint>

extern "C" {
bool neighbour_start();
// Acquires and releases a page. Names the registration that served; a new one has a new name.
std::uint64_t neighbour_register(void* page);
void neighbour_stop();
}
