#pragma once

#include <pinyard/watch.hpp>

namespace pinyard::test {

enum class Order { pinyard_first, neighbour_first };

// Starts both caches, and expects each to keep a page and to notice its loss, also after the
// neighbour has stopped. Changes the process for good.
void expect_coexistence(const char* module, Order order, Watch mode = Watch::automatic);

}  // namespace pinyard::test
