#include "plugin/adapters.hpp"

#include <cstring>

#include <pinyard/watch.hpp>

#include "component/backing.hpp"
#include "component/device.hpp"
#include "component/mechanism.hpp"
#include "component/watcher.hpp"
#include "plugin/c_values.hpp"

namespace pinyard::plugin {
namespace {

using namespace component;

// Calls a function of the plug-in, whose last parameter is its error.
template <class Function, class... Arguments>
Result<void> call(const pinyard_component& given, Function function, Arguments... arguments) {
  if (function == nullptr) return {};
  const CancelDeferred deferred;
  pinyard_plugin_error error;
  error.native = 0;
  error.message[0] = '\0';
  const pinyard_status status = function(arguments..., &error);
  if (status == PINYARD_OK) return {};

  const Errc code = c::errc_from(status);
  const std::string_view message{error.message, ::strnlen(error.message, sizeof error.message)};
  return fail_native(code, error.native, given.name, ": ",
                     message.empty() ? to_string(code) : message);
}

template <class Interface>
class Adapter : public Interface {
 public:
  explicit Adapter(const pinyard_component& given)
      : Interface{{given.name, given.version, given.priority, given.checkpoint_ready != 0}},
        given_{given} {}

  Result<void> query() override { return call(given_, given_.query); }

 protected:
  Result<void> open() override { return call(given_, given_.open); }
  void close() noexcept override {
    if (given_.close != nullptr) given_.close();
  }

  const pinyard_component& given_;
};

class PluggedWatcher final : public Adapter<Watcher> {
 public:
  using Adapter::Adapter;
  bool complete() const noexcept { return given_.watcher->start != nullptr; }

 private:
  Result<void> open() override {
    PINYARD_TRY(Adapter::open());
    given_.watcher->start(pages_lost);
    return {};
  }
};

class PluggedBacking final : public Adapter<Backing> {
 public:
  using Adapter::Adapter;
  bool complete() const noexcept { return given_.backing->serves && given_.backing->make_file; }

  bool serves(const PoolOptions& options) const override {
    const std::string path{options.path};
    const pinyard_pool_options converted = to_c(options, path);
    return given_.backing->serves(&converted) != 0;
  }

  Result<os::Descriptor> make_file(const PoolOptions& options, std::size_t size) override {
    const std::string path{options.path};
    const pinyard_pool_options converted = to_c(options, path);
    const os::StandardFdsReserved reserved;
    int file = -1;
    PINYARD_TRY(call(given_, given_.backing->make_file, &converted, size, &file));
    os::Descriptor made{file};
    // A short file would end in SIGBUS.
    const bool needed = made || options.shared || !path.empty();
    if (needed && options.memory == Memory::host && os::file_size(made.get()).value_or(0) < size) {
      return fail(Errc::invalid, "the backing ", name(), " gave no file of ", Size{size});
    }
    return made;
  }

 private:
  static pinyard_pool_options to_c(const PoolOptions& options, const std::string& path) noexcept {
    return {.struct_size = sizeof(pinyard_pool_options),
            .size = options.size,
            .flags = (options.shared ? PINYARD_POOL_SHARED : 0) |
                     (options.node != -1 ? PINYARD_POOL_ON_NODE : 0),
            .path = path.empty() ? nullptr : path.c_str(),
            .page_size = options.page_size,
            .memory = static_cast<pinyard_memory>(options.memory),
            .device = options.device,
            .node = std::max(options.node, 0),
            .heap = static_cast<pinyard_heap>(options.heap)};
  }
};

class PluggedExporter final : public Exporter {
 public:
  bool carries(Buffer buffer) const noexcept override { return buffer.memory() == Memory::host; }
};

class PluggedLink final : public Link {
 public:
  PluggedLink(const pinyard_component& given, const Remote& owner) noexcept
      : given_{given}, owner_{owner} {}
  ~PluggedLink() override {
    if (connected_) given_.mechanism->disconnect(link_);
  }

  Result<void> connect() {
    PINYARD_TRY(call(given_, given_.mechanism->connect, owner_.pid(), &link_));
    connected_ = true;
    return {};
  }
  Result<void> read(const RemoteBuffer& exported, std::size_t offset, Buffer to) override {
    return call(given_, given_.mechanism->read, link_, exported.buffer.address() + offset,
                to.writable_bytes().data(), to.size());
  }
  Result<void> write(const RemoteBuffer& exported, std::size_t offset, Buffer from) override {
    // The end of the export waits for a list that is being written, so each row asks again.
    if (!owner_.is_live(exported.id)) return Error::literal(Errc::stale, "the export has ended");
    return call(given_, given_.mechanism->write, link_, exported.buffer.address() + offset,
                from.bytes().data(), from.size());
  }

 private:
  const pinyard_component& given_;
  const Remote& owner_;
  void* link_ = nullptr;
  bool connected_ = false;
};

class PluggedMechanism final : public Adapter<Mechanism> {
 public:
  using Adapter::Adapter;
  bool complete() const noexcept {
    const pinyard_mechanism_calls& calls = *given_.mechanism;
    return calls.connect && calls.disconnect && calls.read && calls.write;
  }

  Result<std::unique_ptr<Exporter>> make_exporter(Subscribers& /*subscribers*/) override {
    return std::make_unique<PluggedExporter>();
  }
  Result<std::unique_ptr<Link>> connect(Remote& remote) override {
    if (remote.pid() == 0) return fail(Errc::unsupported, "the owner is in another pid namespace");
    auto link = std::make_unique<PluggedLink>(given_, remote);
    PINYARD_TRY(link->connect());
    return link;
  }
};

class PluggedDevice final : public Adapter<DeviceDriver> {
 public:
  using Adapter::Adapter;
  bool complete() const noexcept {
    const pinyard_device_calls& calls = *given_.device;
    return calls.serves && calls.find && calls.allocate && calls.free && calls.copy;
  }

  bool serves(Memory memory) const noexcept override {
    return is_device(memory) && given_.device->serves(static_cast<pinyard_memory>(memory)) != 0;
  }
  Result<std::optional<Buffer>> classify(Range range) override {
    // The caller asks every driver, open or not. One that cannot open has no memory.
    const auto use = Use<PluggedDevice>::open(*this);
    const auto found = use ? find(range) : std::nullopt;
    if (!found) return std::optional<Buffer>{};
    return std::optional{Buffer{found->memory, range.begin, range.size(), found->device}};
  }
  Result<DeviceAllocation> allocation_around(Buffer buffer) override {
    if (const auto found = find(Range::of(buffer))) return *found;
    return fail(Errc::invalid, Hex{buffer.address()}, " is in no allocation of ", name());
  }
  Result<void> prepare_for_dma(const DeviceAllocation& /*allocation*/) override { return {}; }
  Result<DmaBuf> dma_buf(Buffer /*buffer*/) override {
    return fail(Errc::unsupported, name(), " has no dma-buf");
  }
  Result<Buffer> allocate(Memory memory, int device, std::size_t size) override {
    void* address = nullptr;
    PINYARD_TRY(call(given_, given_.device->allocate, static_cast<pinyard_memory>(memory), device,
                     size, &address));
    return Buffer{memory, reinterpret_cast<std::uintptr_t>(address), size, device};
  }
  void free(Buffer allocation) noexcept override {
    const CancelDeferred deferred;
    given_.device->free(c::to_c(allocation));
  }
  Result<void> copy(Buffer to, Buffer from) override {
    return call(given_, given_.device->copy, c::to_c(to), c::to_c(from));
  }

 private:
  std::optional<DeviceAllocation> find(Range range) const noexcept {
    const CancelDeferred deferred;
    pinyard_buffer whole{};
    std::uint64_t id = 0;
    if (given_.device->find(range.pointer(), range.size(), &whole, &id) == 0) return {};
    return DeviceAllocation{static_cast<Memory>(whole.memory), whole.device,
                            Range::of(whole.address, whole.size), id};
  }
};

template <class Plugged>
Result<std::unique_ptr<Component>> adapt_as(const pinyard_component& given) {
  auto component = std::make_unique<Plugged>(given);
  if (component->complete()) return component;
  return fail(Errc::invalid, "its ", kind_name(component->kind()), " ", given.name,
              " lacks one of its functions");
}

}  // namespace

Result<std::unique_ptr<Component>> adapt(const pinyard_component& given) {
  const std::string_view name = given.name != nullptr ? given.name : "";
  if (name.empty() || name.size() > 31 ||
      name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") != std::string_view::npos) {
    return fail(Errc::invalid, "a component's name has 1 to 31 of a-z, 0-9 and _, unlike ",
                Quoted{name});
  }
  if (given.version == nullptr || given.priority < 0 || given.priority > 100) {
    return fail(Errc::invalid, "its component ", name,
                " needs a version, and a priority from 0 to 100");
  }
  if (!!given.watcher + !!given.backing + !!given.mechanism + !!given.device != 1) {
    return fail(Errc::invalid, "its component ", name,
                " must be exactly one of watcher, backing, mechanism and device");
  }
  if (given.watcher != nullptr) return adapt_as<PluggedWatcher>(given);
  if (given.backing != nullptr) return adapt_as<PluggedBacking>(given);
  if (given.mechanism != nullptr) return adapt_as<PluggedMechanism>(given);
  return adapt_as<PluggedDevice>(given);
}

}  // namespace pinyard::plugin
