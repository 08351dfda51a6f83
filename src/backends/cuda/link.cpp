// The borrower's side of the `cuda` mechanism.
#include "backends/cuda/link.hpp"

#include "backends/cuda/events.hpp"
#include "backends/cuda/import_cache.hpp"
#include "backends/cuda/payload.hpp"
#include "base/lifetime.hpp"
#include "component/device.hpp"

namespace pinyard::cuda {
namespace {

using component::Loan;

// A loan, ready to be opened.
struct Wanted {
  Payload payload;
  component::ExportId id;
  std::uintptr_t offset = 0;  // in the allocation
  std::optional<int> home;    // the owner's GPU, if this process sees it

  static Result<Wanted> of(const Loan& loan) {
    PINYARD_TRY(component::driver_for(Memory::cuda));
    auto payload = Payload::of(loan);
    PINYARD_TRY(payload);
    return Wanted{*payload, loan.id, loan.buffer.address() - payload->allocation.begin,
                  ordinal_of(payload->gpu)};
  }

  // The GPU that the caller works with: a context on any other would cost it hundreds of MiB.
  int nearest_gpu() const noexcept { return current_gpu().value_or(home.value_or(0)); }
};

// The loan's bytes in this process. Nothing is held of the process's own memory.
struct Reached {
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

  Result<component::Alias> map(const Loan& loan, Access /*access*/,
                               const MapOptions& options) override {
    auto wanted = Wanted::of(loan);
    PINYARD_TRY(wanted);
    Result<int> gpu = wanted->nearest_gpu();
    if (options.before) gpu = gpu_of(static_cast<CUstream>(options.before->native), *gpu);
    PINYARD_TRY(gpu);
    auto reached = reach(*wanted, *gpu);
    if (!reached) return explain_map_failure(std::move(reached).error(), *wanted, *gpu);
    PINYARD_TRY(wait_for_owner(*wanted, *reached, options.before));
    return component::Alias{reached->address, wanted->home.value_or(*gpu),
                            std::move(reached->held).untyped().into_handle()};
  }

  void unmap(void* hold) noexcept override {
    ImportCache::release(ranges::Hold::from_handle(hold));
  }

  Result<void> read(const Loan& loan, std::size_t offset, Buffer to) override {
    return transfer(loan, offset, to, [&](Buffer remote) { return copy(to, remote); });
  }

  Result<void> write(const Loan& loan, std::size_t offset, Buffer from) override {
    return transfer(loan, offset, from, [&](Buffer remote) { return copy(remote, from); });
  }

  void forget(component::Token token) noexcept override { imports_.forget(token); }

  void owner_gone() noexcept override { drop_idle(); }

  void drop_idle() noexcept override {
    imports_.forget_all();
    events_.clear();
  }

 private:
  static Error explain_map_failure(Error cause, const Wanted& wanted, int gpu) noexcept {
    if (cause.code() != Errc::unsupported || wanted.home == gpu) return cause;
    return with_context(cause, "GPU ", gpu, " cannot map the memory of the owner's GPU; ",
                        wanted.home ? "use read() and write(), or make that GPU current"
                                    : "add that GPU to CUDA_VISIBLE_DEVICES");
  }

  Result<Reached> reach(const Wanted& wanted, int gpu) {
    if (owner_.is_this_process()) {
      return Reached{{}, wanted.payload.allocation.begin + wanted.offset, gpu};
    }
    Result<HeldImport> held = imports_.find(wanted.payload, gpu);
    if (!*held) held = imports_.open(wanted.payload, gpu, wanted.id);
    PINYARD_TRY(held);
    const std::uintptr_t address = (*held)->import.base() + wanted.offset;
    return Reached{*std::move(held), address, gpu};
  }

  // The driver copies between any two GPUs, so an import on the owner's does as well as any.
  Result<Reached> reach_for_copy(const Wanted& wanted, Buffer local) {
    const bool on_gpu = local.memory() == Memory::cuda && !current_gpu();
    const int near = on_gpu ? local.device() : wanted.nearest_gpu();
    if (near < 0 || near >= std::ssize(gpus())) {
      return fail(Errc::invalid, "there is no GPU ", near, ": this process sees ", gpus().size());
    }
    const int home = wanted.home.value_or(near);
    if (home == near || imports_.find(wanted.payload, home)) return reach(wanted, home);
    auto reached = reach(wanted, near);
    if (reached || reached.error().code() != Errc::unsupported) return reached;
    return reach(wanted, home);
  }

  Result<void> wait_for_owner(const Wanted& wanted, const Reached& reached,
                              const std::optional<Stream>& before) {
    if (wanted.payload.event_number == 0) return {};
    const auto wait = [&](CUevent event) {
      return before ? enqueue_wait(event, static_cast<CUstream>(before->native), reached.gpu)
                    : await_event(event, owner_, wanted.id);
    };
    if (!reached.held) {
      auto event = own_event(wanted.payload.event_number);
      PINYARD_TRY(event);
      return wait(*event);
    }
    auto event = events_.open(wanted.payload, reached.held->import.context());
    PINYARD_TRY(event);
    return wait(event->get());
  }

  template <class Copy>
  Result<void> transfer(const Loan& loan, std::size_t offset, Buffer local, Copy copy_with) {
    auto wanted = Wanted::of(loan);
    PINYARD_TRY(wanted);
    auto reached = reach_for_copy(*wanted, local);
    PINYARD_TRY(reached);
    const AtScopeEnd release{[&] { ImportCache::release(std::move(reached->held).untyped()); }};
    PINYARD_TRY(wait_for_owner(*wanted, *reached, std::nullopt));
    CUcontext context = reached->held ? reached->held->import.context().handle : nullptr;
    auto scope = ContextScope::enter_any(context, reached->gpu);
    PINYARD_TRY(scope);
    return copy_with(Buffer{Memory::cuda, reached->address + offset, local.size(), reached->gpu});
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
