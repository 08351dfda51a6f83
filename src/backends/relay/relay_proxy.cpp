// The owner's half of the relay. It reads nothing from the ring that it acts on.
#include <cstring>

#include "backends/relay/ring.hpp"
#include "os/futex.hpp"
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
    if (request.cell >= cell_count) return;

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
                 std::uint32_t& copied) const noexcept {
    const Access needed = request.writes != 0 ? Access::remote_write : Access::remote_read;
    if (!allows(exported.access, needed) || request.size > cell_size ||
        !fits(request.offset, request.size, exported.buffer.size())) {
      return Status::refused;
    }
    const Buffer part = *exported.buffer.slice(request.offset, request.size);
    if (part.memory() == Memory::host) return copy_in_kernel(part, request, copied);

    const Buffer cell{ring().cells[request.cell].data(), request.size};
    const auto result = request.writes != 0 ? copy(part, cell) : copy(cell, part);
    return result ? Status::done : Status::failed;
  }

  // Through the ring's file, so that a hole in the export is an error rather than the owner's
  // death. The raw call keeps a sanitizer from taking the borrower's accesses for this thread's.
  Status copy_in_kernel(Buffer part, const Request& request, std::uint32_t& copied) const noexcept {
    const long cell = ring().cells[request.cell].data() - mapping_.data();
    while (copied < request.size) {
      const long count = os::raw_syscall(request.writes != 0 ? SYS_pread64 : SYS_pwrite64,
                                         file_.get(), static_cast<long>(part.address() + copied),
                                         request.size - copied, cell + copied);
      if (count == -ENOMEM || count == -ENOSPC) return Status::out_of_memory;
      if (count <= 0) return count == -EFAULT ? Status::hole : Status::failed;
      copied += static_cast<std::uint32_t>(count);
    }
    return Status::done;
  }

  const os::Descriptor file_;
  const os::Mapping mapping_;
  std::uint32_t served_ = 0;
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
