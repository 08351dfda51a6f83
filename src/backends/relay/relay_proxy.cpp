// The owner's half of the relay. It reads each word of the ring once, and then checks it.
#include <sys/uio.h>

#include <cstring>
#include <span>

#include "backends/relay/ring.hpp"
#include "os/futex.hpp"
#include "os/kept_descriptor.hpp"
#include "os/mapping.hpp"
#include "os/raw_syscall.hpp"

namespace pinyard::backends::relay {
namespace {

class RelayProxy final : public component::Proxy {
 public:
  RelayProxy(os::Descriptor file, os::Mapping mapping) noexcept
      : file_{std::move(file)}, mapping_{std::move(mapping)} {}

  Result<component::SharedFile> file() override {
    auto file = os::duplicate(file_.get());
    PINYARD_TRY(file);
    return component::SharedFile{std::move(*file), sizeof(Ring)};
  }

  void serve(const component::ExportedBuffer* exported, Wire message) noexcept override {
    Request request;
    if (message.size() != sizeof request) return;
    std::memcpy(&request, message.data(), sizeof request);
    if (request.cell >= cell_count || ring().abandoned.load() != 0) return;

    std::uint32_t copied = 0;
    const Status status = exported != nullptr ? execute(*exported, request, copied) : Status::ended;
    ring().outcomes[request.cell].status.store(status, std::memory_order_relaxed);
    ring().outcomes[request.cell].copied.store(copied, std::memory_order_relaxed);
    // Sequentially consistent, as is the borrower's wait: it sees this, or we see that it sleeps.
    ring().served.store(++served_);
    if (ring().borrower_sleeps.load() != 0) os::futex_wake(ring().served, os::FutexScope::shared);
  }

 private:
  Ring& ring() const noexcept { return *reinterpret_cast<Ring*>(mapping_.data()); }

  Status execute(const component::ExportedBuffer& exported, const Request& request,
                 std::uint32_t& copied) noexcept {
    const Access needed = request.writes != 0 ? Access::remote_write : Access::remote_read;
    if (!allows(exported.access, needed) || request.rows > max_rows) return Status::refused;
    const std::span parts = std::span{parts_}.first(std::max<std::size_t>(request.rows, 1));
    std::size_t total = 0;
    for (std::size_t i = 0; i < parts.size(); ++i) {
      const Ring::Row& row = ring().rows[request.cell][i];
      const std::uint64_t offset = request.rows == 0 ? request.offset : row.offset.load();
      const std::size_t size = request.rows == 0 ? request.size : row.size.load();
      total += size;
      if (total > cell_size || !fits(offset, size, exported.buffer.size())) return Status::refused;
      parts[i] = {reinterpret_cast<void*>(exported.buffer.address() + offset), size};
    }
    return exported.buffer.memory() == Memory::host ? copy_in_kernel(parts, total, request, copied)
                                                    : copy_windows(parts, request);
  }

  Status copy_windows(std::span<const iovec> parts, const Request& request) const noexcept {
    std::byte* next = ring().cells[request.cell].data();
    for (const iovec& part : parts) {
      const Buffer window{Memory::mmio, reinterpret_cast<std::uintptr_t>(part.iov_base),
                          part.iov_len};
      const Buffer cell{std::exchange(next, next + part.iov_len), part.iov_len};
      if (!(request.writes != 0 ? copy(window, cell) : copy(cell, window))) return Status::failed;
    }
    return Status::done;
  }

  // Through the ring's file, so that a hole in the export is an error rather than the owner's
  // death. The raw call keeps a sanitizer from taking the borrower's accesses for this thread's.
  // A program that has closed this descriptor has closed the socket too, so no request comes.
  Status copy_in_kernel(std::span<iovec> parts, std::size_t total, const Request& request,
                        std::uint32_t& copied) const noexcept {
    const long cell = ring().cells[request.cell].data() - mapping_.data();
    while (copied < total) {
      const long count =
          os::raw_syscall(request.writes != 0 ? SYS_preadv : SYS_pwritev, file_.unchecked(),
                          os::as_argument(parts.data()), std::ssize(parts), cell + copied);
      if (count == -ENOMEM || count == -ENOSPC) return Status::out_of_memory;
      if (count <= 0) return count == -EFAULT ? Status::hole : Status::failed;
      copied += static_cast<std::uint32_t>(count);
      if (copied < total) parts = without_first(parts, static_cast<std::size_t>(count));
    }
    return Status::done;
  }

  static std::span<iovec> without_first(std::span<iovec> parts, std::size_t bytes) noexcept {
    for (; bytes >= parts[0].iov_len; parts = parts.subspan(1)) bytes -= parts[0].iov_len;
    parts[0] = {static_cast<std::byte*>(parts[0].iov_base) + bytes, parts[0].iov_len - bytes};
    return parts;
  }

  const os::KeptDescriptor file_;
  const os::Mapping mapping_;
  std::uint32_t served_ = 0;
  std::array<iovec, max_rows> parts_;  // of the request in hand
};

}  // namespace

Result<std::unique_ptr<component::Proxy>> make_proxy() {
  auto file = os::sealed_memfd("pinyard-relay", sizeof(Ring));
  PINYARD_TRY(file);
  auto mapping = os::Mapping::create({.size = sizeof(Ring), .fd = file->get()});
  PINYARD_TRY(mapping);
  return std::make_unique<RelayProxy>(std::move(*file), std::move(*mapping));
}

}  // namespace pinyard::backends::relay
