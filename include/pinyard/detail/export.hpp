#pragma once

// Everything is declared in the inline namespace v2, which versions the layouts that inlined code
// relies on: headers that do not match the library fail at link time.
#define PINYARD_EXPORT __attribute__((visibility("default")))
