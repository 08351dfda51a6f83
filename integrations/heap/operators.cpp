// operator new and delete. libstdc++'s call malloc(), but those of an allocator such as jemalloc
// do not, and its sized delete would take one of our blocks for its own.
#include "operators.hpp"

#include <dlfcn.h>

#include <new>

#include "heap.hpp"
#include "next.hpp"

namespace pinyard::heap {
namespace {

constinit bool bypasses_malloc = false;
constinit bool all_resolved = false;

// One of the operators that this library hides, by its mangled name.
class NextOperator {
 public:
  constexpr explicit NextOperator(const char* name) noexcept : name_{name} {}

  // Null where the program has no C++ library of its own, as with an extension of Python's.
  template <class Function>
  Function* get() noexcept {
    if (function_ == nullptr && !all_resolved) function_ = find_next(name_);
    return known<Function>();
  }
  template <class Function>
  Function* known() const noexcept {
    return reinterpret_cast<Function*>(function_);
  }

  // The one that the calling library would have got, which knows its new-handler and bad_alloc.
  template <class Function>
  [[gnu::cold]] Function* of_caller(const void* caller) const noexcept {
    Dl_info found{};
    void* const library = ::dladdr(caller, &found) != 0
                              ? ::dlopen(found.dli_fname, RTLD_LAZY | RTLD_NOLOAD)
                              : nullptr;
    void* function = library != nullptr ? ::dlsym(library, name_) : nullptr;
    if (function == nullptr || function == ::dlsym(RTLD_DEFAULT, name_)) {
      void* const standard = ::dlopen("libstdc++.so.6", RTLD_LAZY);
      function = standard != nullptr ? ::dlsym(standard, name_) : nullptr;
    }
    if (function == nullptr) std::abort();
    return reinterpret_cast<Function*>(function);
  }

 private:
  const char* name_;
  void* function_ = nullptr;
};

constexpr std::size_t alignment_in() noexcept { return 1; }
constexpr std::size_t alignment_in(const std::nothrow_t*) noexcept { return 1; }
template <class... Rest>
constexpr std::size_t alignment_in(std::align_val_t alignment, Rest...) noexcept {
  return static_cast<std::size_t>(alignment);
}

template <class... Rest>
[[gnu::noinline]] void* new_slowly(std::size_t size, Rest... rest, NextOperator& hidden,
                                   const void* caller) {
  using Function = void*(std::size_t, Rest...);
  const std::size_t alignment = alignment_in(rest...);
  if (size >= min_size && bypasses_malloc && std::has_single_bit(alignment)) {
    if (void* const block = allocate({.size = size, .alignment = alignment})) return block;
  }
  if (auto* const function = hidden.get<Function>()) return function(size, rest...);
  size = std::max<std::size_t>(size, 1);
  void* const block = alignment == 1 ? ::malloc(size) : ::memalign(alignment, size);
  return block != nullptr ? block : hidden.of_caller<Function>(caller)(size, rest...);
}

template <class... Rest>
[[gnu::always_inline]] inline void* new_or_forward(NextOperator& hidden, std::size_t size,
                                                   Rest... rest) {
  auto* const function = hidden.known<void*(std::size_t, Rest...)>();
  if (size < min_size && function != nullptr) [[likely]] {
    return function(size, rest...);
  }
  return new_slowly<Rest...>(size, rest..., hidden, __builtin_return_address(0));
}

template <class... Rest>
[[gnu::noinline]] void delete_slowly(NextOperator& hidden, void* address, Rest... rest) noexcept {
  if (const Block block = bypasses_malloc ? find_block(address) : Block{}) return release(block);
  auto* const function = hidden.get<void(void*, Rest...)>();
  function != nullptr ? function(address, rest...) : ::free(address);
}

template <class... Rest>
[[gnu::always_inline]] inline void delete_or_forward(NextOperator& hidden, void* address,
                                                     Rest... rest) noexcept {
  auto* const function = hidden.known<void(void*, Rest...)>();
  if (!may_be_block(address) && function != nullptr) [[likely]] {
    return function(address, rest...);
  }
  delete_slowly(hidden, address, rest...);
}

using Size = std::size_t;
using Alignment = std::align_val_t;
using NoThrow = const std::nothrow_t*;

}  // namespace

// By their mangled names, which dlsym() needs anyway: X(name, parameters, arguments...).
#define PINYARD_NEW_FORMS(X, start)                       \
  X(start##m, (Size n), n)                                \
  X(start##mRKSt9nothrow_t, (Size n, NoThrow t), n, t)    \
  X(start##mSt11align_val_t, (Size n, Alignment a), n, a) \
  X(start##mSt11align_val_tRKSt9nothrow_t, (Size n, Alignment a, NoThrow t), n, a, t)
#define PINYARD_DELETE_FORMS(X, start)                                  \
  X(start##Pv, (void* p), p)                                            \
  X(start##Pvm, (void* p, Size n), p, n)                                \
  X(start##PvRKSt9nothrow_t, (void* p, NoThrow t), p, t)                \
  X(start##PvSt11align_val_t, (void* p, Alignment a), p, a)             \
  X(start##PvmSt11align_val_t, (void* p, Size n, Alignment a), p, n, a) \
  X(start##PvSt11align_val_tRKSt9nothrow_t, (void* p, Alignment a, NoThrow t), p, a, t)
#define PINYARD_OPERATORS(NEW, DELETE) \
  PINYARD_NEW_FORMS(NEW, _Znw)         \
  PINYARD_NEW_FORMS(NEW, _Zna)         \
  PINYARD_DELETE_FORMS(DELETE, _Zdl)   \
  PINYARD_DELETE_FORMS(DELETE, _Zda)

#define PINYARD_DEFINE(Result, action, name, parameters, ...) \
  static constinit NextOperator hidden##name{#name};          \
  PINYARD_INTERPOSE Result name parameters { return action(hidden##name, __VA_ARGS__); }
#define PINYARD_DEFINE_NEW(...) PINYARD_DEFINE(void*, new_or_forward, __VA_ARGS__)
#define PINYARD_DEFINE_DELETE(...) PINYARD_DEFINE(void, delete_or_forward, __VA_ARGS__)
PINYARD_OPERATORS(PINYARD_DEFINE_NEW, PINYARD_DEFINE_DELETE)

// All at once: a later dlsym() would erase an error that the program has yet to ask dlerror() for.
void resolve_operators() noexcept {
#define PINYARD_RESOLVE(name, ...) hidden##name.get<void()>();
  PINYARD_OPERATORS(PINYARD_RESOLVE, PINYARD_RESOLVE)
  all_resolved = true;
  bypasses_malloc = belongs_to_next_allocator("_Znwm");
}

}  // namespace pinyard::heap
