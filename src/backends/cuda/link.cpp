// The borrower's side of the `cuda` mechanism.
#include "backends/cuda/link.hpp"

#include "backends/cuda/copy.hpp"
#include "backends/cuda/events.hpp"
#include "backends/cuda/import_cache.hpp"
#include "backends/cuda/payload.hpp"
#include "base/lifetime.hpp"
#include "component/device.hpp"

namespace pinyard::cuda {
namespace {

using component::RemoteBuffer;

// An export, ready to be opened.
struct ImportRequest {
  Payload payload;
  component::ExportId id;
  std::uintptr_t offset = 0;  // in the allocation
  std::optional<int> home;    // the owner's GPU, if this process sees it
  bool read_only = false;

  static Result<ImportRequest> of(const RemoteBuffer& exported) {
    PINYARD_TRY(component::driver_for(Memory::cuda));
    auto payload = Payload::of(exported);
    PINYARD_TRY(payload);
    return ImportRequest{*payload, exported.id,
                         exported.buffer.address() - payload->allocation.begin,
                         ordinal_of(payload->gpu)};
  }

  // The GPU that the caller works with: a context on any other would cost it hundreds of MiB.
  int nearest_gpu() const noexcept { return current_gpu().value_or(home.value_or(0)); }
};

// The export's bytes in this process. Nothing is held of the process's own memory.
struct Resolved {
  HeldImport held;
  std::uintptr_t address = 0;
  int gpu = 0;
};

Result<int> gpu_of(CUstream stream, int otherwise) noexcept {
  auto context = context_of(stream, otherwise);
  PINYARD_TRY(context);
  auto scope = ContextScope::enter(context->handle);
  PINYARD_TRY(scope);
  return current_gpu().value_or(otherwise);
}

class CudaLink final : public component::Link {
 public:
  explicit CudaLink(component::Remote& owner) noexcept : owner_{owner}, imports_{owner} {}

  Result<component::Alias> map(const RemoteBuffer& exported, Access access,
                               const MapOptions& options) override {
    auto request = ImportRequest::of(exported);
    PINYARD_TRY(request);
    // The driver opens a memory handle with every right, and only once in a context.
    request->read_only = request->payload.method == ImportMethod::descriptors &&
                         !allows(access, Access::remote_write);
    Result<int> gpu = request->nearest_gpu();
    if (options.before) gpu = gpu_of(static_cast<CUstream>(options.before->native), *gpu);
    PINYARD_TRY(gpu);
    auto resolved = resolve(*request, *gpu);
    if (!resolved) return explain_map_failure(std::move(resolved).error(), *request, *gpu);
    PINYARD_TRY(wait_for_owner(*request, *resolved, options.before));
    return component::Alias{resolved->address, request->home.value_or(*gpu),
                            std::move(resolved->held).untyped().into_handle()};
  }

  void unmap(void* hold) noexcept override {
    ImportCache::release(ranges::Hold::from_handle(hold));
  }

  Result<void> read(const RemoteBuffer& exported, std::size_t offset, Buffer to) override {
    return transfer(exported, Range::of(offset, to.size()), to,
                    [&](Buffer remote) { return copy(to, remote); });
  }

  Result<void> write(const RemoteBuffer& exported, std::size_t offset, Buffer from) override {
    return transfer(exported, Range::of(offset, from.size()), from,
                    [&](Buffer remote) { return copy(remote, from); });
  }

  // One import, one wait for the owner and one for the GPU, however many rows there are.
  Result<void> copy_list(component::Direction direction, const RemoteBuffer& exported,
                         const component::List& list) override {
    const Buffer first = component::RowCursor{list.pieces}.take().local;
    return transfer(exported, list.hull, first, [&](Buffer hull) {
      const auto start = [&](const component::Row& row) -> Result<void> {
        if (!owner_.is_live(exported.id))
          return Error::literal(Errc::stale, "the export has ended");
        const Buffer remote = *hull.slice(row.offset - list.hull.begin, row.local.size());
        return direction == component::Direction::read ? start_copy(row.local, remote)
                                                       : start_copy(remote, row.local);
      };
      // Even after a failure: no copy may outlast the lease.
      const auto started = guarded([&] { return component::for_each_row(list, start); });
      const auto finished = finish_copies();
      return started ? finished : started;
    });
  }

  void invalidate(component::CacheKey key) noexcept override { imports_.invalidate(key); }

  void forget_all() noexcept override { drop_idle(); }

  void drop_idle() noexcept override {
    imports_.invalidate_all();
    events_.clear();
  }

 private:
  static Error explain_map_failure(Error cause, const ImportRequest& request, int gpu) noexcept {
    if (cause.code() != Errc::unsupported || request.home == gpu) return cause;
    return with_context(cause, "GPU ", gpu, " cannot map the memory of the owner's GPU; ",
                        request.home ? "use read() and write(), or make that GPU current"
                                     : "add that GPU to CUDA_VISIBLE_DEVICES");
  }

  Result<Resolved> resolve(const ImportRequest& request, int gpu) {
    if (owner_.is_this_process()) {
      return Resolved{{}, request.payload.allocation.begin + request.offset, gpu};
    }
    const ImportTarget target{gpu, request.read_only};
    Result<HeldImport> held = imports_.find(request.payload, target);
    if (!*held) held = imports_.open(request.payload, target, request.id);
    PINYARD_TRY(held);
    const std::uintptr_t address = (*held)->import.base() + request.offset;
    return Resolved{*std::move(held), address, gpu};
  }

  // copy() finds a GPU that has access to both sides, so an import on the owner's does as well as
  // any.
  Result<Resolved> resolve_for_copy(const ImportRequest& request, Buffer local) {
    const bool on_gpu = local.memory() == Memory::cuda && !current_gpu();
    const int near = on_gpu ? local.device() : request.nearest_gpu();
    if (near < 0 || near >= std::ssize(gpus())) {
      return fail(Errc::invalid, "there is no GPU ", near, ": this process sees ", gpus().size());
    }
    const int home = request.home.value_or(near);
    if (home == near || imports_.find(request.payload, {home})) return resolve(request, home);
    auto resolved = resolve(request, near);
    if (resolved || resolved.error().code() != Errc::unsupported) return resolved;
    return resolve(request, home);
  }

  Result<void> wait_for_owner(const ImportRequest& request, const Resolved& resolved,
                              const std::optional<Stream>& before) {
    if (request.payload.event_number == 0) return {};
    const auto wait = [&](CUevent event) {
      return before ? enqueue_wait(event, static_cast<CUstream>(before->native), resolved.gpu)
                    : await_event(event, owner_, request.id);
    };
    if (!resolved.held) {
      auto event = own_event(request.payload.event_number);
      PINYARD_TRY(event);
      return wait(*event);
    }
    auto event = events_.open(request.payload, resolved.held->import.context());
    PINYARD_TRY(event);
    return wait(event->get());
  }

  template <class Copy>
  Result<void> transfer(const RemoteBuffer& exported, Range offsets, Buffer local, Copy copy_with) {
    auto request = ImportRequest::of(exported);
    PINYARD_TRY(request);
    auto resolved = resolve_for_copy(*request, local);
    PINYARD_TRY(resolved);
    const AtScopeEnd release{[&] { ImportCache::release(std::move(resolved->held).untyped()); }};
    PINYARD_TRY(wait_for_owner(*request, *resolved, std::nullopt));
    CUcontext context = resolved->held ? resolved->held->import.context().handle : nullptr;
    auto scope = ContextScope::enter_any(context, resolved->gpu);
    PINYARD_TRY(scope);
    return copy_with(
        Buffer{Memory::cuda, resolved->address + offsets.begin, offsets.size(), resolved->gpu});
  }

  component::Remote& owner_;
  ImportCache imports_;
  ImportedEvents events_;
};

}  // namespace

std::unique_ptr<component::Link> make_link(component::Remote& owner) {
  return std::make_unique<CudaLink>(owner);
}

}  // namespace pinyard::cuda
