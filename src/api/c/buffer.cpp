#include "api/c/edge.hpp"

using namespace pinyard;

static_assert(c::same(PINYARD_MEMORY_HOST, Memory::host) &&
              c::same(PINYARD_MEMORY_MMIO, Memory::mmio) &&
              c::same(PINYARD_MEMORY_CUDA, Memory::cuda) &&
              c::same(PINYARD_MEMORY_CUDA_MANAGED, Memory::cuda_managed));
static_assert(c::same(PINYARD_ACCESS_LOCAL_WRITE, Access::local_write) &&
              c::same(PINYARD_ACCESS_REMOTE_READ, Access::remote_read) &&
              c::same(PINYARD_ACCESS_REMOTE_WRITE, Access::remote_write) &&
              c::same(PINYARD_ACCESS_REMOTE_ATOMIC, Access::remote_atomic) &&
              c::same(PINYARD_ACCESS_ALL, Access::all));

Result<Buffer> c::buffer_from(const pinyard_buffer& buffer) noexcept {
  if (buffer.memory == PINYARD_MEMORY_HOST && buffer.flags == 0) {
    return Buffer{buffer.address, buffer.size};
  }
  PINYARD_TRY(require_known(buffer.flags, PINYARD_BUFFER_READ_ONLY, "a buffer's flags"));
  const auto memory = enum_from(buffer.memory, Memory::cuda_managed, "kind of memory");
  PINYARD_TRY(memory);
  const Buffer made{*memory, reinterpret_cast<std::uintptr_t>(buffer.address), buffer.size,
                    *memory == Memory::host ? 0 : buffer.device};
  return buffer.flags != 0 ? made.as_const() : made;
}

pinyard_buffer pinyard_host(void* address, size_t size) { return c::to_c(Buffer{address, size}); }

pinyard_buffer pinyard_host_const(const void* address, size_t size) {
  return c::to_c(Buffer{address, size});
}

pinyard_status pinyard_classify(void* address, size_t size, pinyard_buffer* buffer) {
  return c::run([&]() -> Result<void> {
    PINYARD_TRY(c::require(buffer, "the buffer to fill"));
    const auto classified = Buffer::classify(address, size);
    PINYARD_TRY(classified);
    *buffer = c::to_c(*classified);
    return {};
  });
}

pinyard_status pinyard_slice(pinyard_buffer whole, size_t offset, size_t size,
                             pinyard_buffer* part) {
  return c::run([&]() -> Result<void> {
    PINYARD_TRY(c::require(part, "the buffer to fill"));
    const auto buffer = c::buffer_from(whole);
    PINYARD_TRY(buffer);
    const auto slice = buffer->slice(offset, size);
    PINYARD_TRY(slice);
    *part = c::to_c(*slice);
    return {};
  });
}

pinyard_status pinyard_copy(pinyard_buffer to, pinyard_buffer from) {
  return c::run([&]() -> Result<void> {
    const auto target = c::buffer_from(to);
    PINYARD_TRY(target);
    const auto source = c::buffer_from(from);
    PINYARD_TRY(source);
    return copy(*target, *source);
  });
}
