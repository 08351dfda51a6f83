// Ranges of memory of any kind, and the rights over them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <span>
#include <type_traits>

#include <pinyard/result.hpp>

namespace pinyard {

// Bytes to send to another process by any means: tagged, versioned and checked on receipt.
using Wire = std::span<const std::byte>;

enum class Memory : std::uint8_t { host, mmio, cuda, cuda_managed };

// A bit set; local read is implied.
enum class Access : std::uint32_t {
  none = 0,
  local_write = 1,
  remote_read = 2,
  remote_write = 4,
  remote_atomic = 8,
  all = 15,
};

constexpr Access operator|(Access a, Access b) noexcept {
  return static_cast<Access>(static_cast<std::uint32_t>(a) | static_cast<std::uint32_t>(b));
}
constexpr Access operator&(Access a, Access b) noexcept {
  return static_cast<Access>(static_cast<std::uint32_t>(a) & static_cast<std::uint32_t>(b));
}
// Whether `granted` has every right in `wanted`.
constexpr bool allows(Access granted, Access wanted) noexcept {
  return (granted & wanted) == wanted;
}

// The enumerator's name, such as "mmio".
PINYARD_EXPORT std::string_view to_string(Memory memory) noexcept;

namespace detail {
template <class R>
concept ContiguousRange = requires(R& range) {
  requires std::is_pointer_v<decltype(std::data(range))>;
  std::size(range);
};
}  // namespace detail

// A borrowed range that knows what kind of memory it is. Sizes are in bytes, and a pointer is taken
// to be host memory.
class PINYARD_EXPORT Buffer {
 public:
  constexpr Buffer() noexcept = default;
  Buffer(void* host, std::size_t size) noexcept
      : address_{reinterpret_cast<std::uintptr_t>(host)}, size_{size} {}
  Buffer(const void* host, std::size_t size) noexcept
      : address_{reinterpret_cast<std::uintptr_t>(host)}, size_{size}, read_only_{true} {}
  constexpr Buffer(std::nullptr_t, std::size_t size) noexcept : size_{size} {}
  template <class T, std::size_t N>
  Buffer(std::span<T, N> host) noexcept : Buffer{host.data(), host.size_bytes()} {}
  // An array, vector, string or other contiguous range. Temporaries would dangle.
  template <detail::ContiguousRange R>
  Buffer(R& host) noexcept : Buffer{std::data(host), std::size(host) * sizeof(*std::data(host))} {}
  constexpr Buffer(Memory memory, std::uintptr_t address, std::size_t size, int device = 0) noexcept
      : address_{address}, size_{size}, device_{device}, memory_{memory} {}

  // Asks the device drivers what kind of memory this is.
  static Result<Buffer> classify(void* address, std::size_t size);

  constexpr Memory memory() const noexcept { return memory_; }
  constexpr int device() const noexcept { return device_; }
  constexpr std::uintptr_t address() const noexcept { return address_; }
  constexpr std::size_t size() const noexcept { return size_; }
  // Made from a pointer to const, or by as_const(): pinyard refuses to write through it.
  constexpr bool read_only() const noexcept { return read_only_; }
  constexpr Buffer as_const() const noexcept {
    Buffer same = *this;
    same.read_only_ = true;
    return same;
  }

  Result<Buffer> slice(std::size_t offset, std::size_t size) const noexcept {
    if (offset > size_ || size > size_ - offset) [[unlikely]] {
      return outside(offset, size);
    }
    Buffer part = *this;
    part.address_ += offset;
    part.size_ = size;
    return part;
  }

  // Only where plain loads and stores are safe (host and managed memory; for writable_bytes(), not
  // read-only); otherwise the program stops with a message.
  std::span<const std::byte> bytes() const noexcept {
    if (!addressable()) stop_on_access(*this);
    return {reinterpret_cast<const std::byte*>(address_), size_};
  }
  std::span<std::byte> writable_bytes() const noexcept {
    if (!addressable() || read_only_) stop_on_access(*this);
    return {reinterpret_cast<std::byte*>(address_), size_};
  }

 private:
  constexpr bool addressable() const noexcept {
    return memory_ == Memory::host || memory_ == Memory::cuda_managed;
  }
  [[gnu::cold]] Error outside(std::size_t offset, std::size_t size) const noexcept;
  [[noreturn, gnu::cold]] static void stop_on_access(Buffer buffer) noexcept;

  std::uintptr_t address_ = 0;
  std::size_t size_ = 0;
  int device_ = 0;
  Memory memory_ = Memory::host;
  bool read_only_ = false;
};

// Copies all of `from` to the start of `to`, between any two kinds of memory. `to` must be
// writable and at least as large.
PINYARD_EXPORT Result<void> copy(Buffer to, Buffer from);

}  // namespace pinyard
