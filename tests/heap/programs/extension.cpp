// C++ that a C program loads, which then has no operator new but the shared heap's.
#include <new>
#include <vector>

extern "C" int try_operators() {
  const std::vector<char> large(1 << 20, 1);
  try {
    ::operator delete(::operator new(1ULL << 60U));
  } catch (const std::bad_alloc&) {
    return large.back();
  }
  return 0;
}
