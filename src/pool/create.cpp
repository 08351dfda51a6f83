// The ways to come by a Pool.
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>

#include "base/log.hpp"
#include "component/device.hpp"
#include "os/futex.hpp"
#include "os/pages.hpp"
#include "pool/alloc/core.hpp"
#include "pool/alloc/heaps.hpp"
#include "pool/format/identity.hpp"
#include "pool/member/descriptor.hpp"
#include "pool/member/name.hpp"
#include "pool/member/registry.hpp"
#include "pool/recovery/audit.hpp"
#include "pool/recovery/migration.hpp"
#include "settings/setting.hpp"

namespace pinyard::pool {
namespace {

constexpr std::size_t slab_unit = std::size_t{1} << slab_unit_shift;
constexpr std::size_t longest_path = 4000;  // so that it fits in a descriptor
constexpr std::chrono::seconds name_timeout{20};

Result<std::string> absolute_path(std::string_view path) {
  std::error_code error;
  const std::string absolute = path.empty() ? "" : std::filesystem::absolute(path, error).string();
  if (error)
    return system_failure(error.value(), "cannot make the path ", Quoted{path}, " absolute");
  if (absolute.size() > longest_path) {
    return fail(Errc::invalid, "the path ", Quoted{path}, " is longer than ", longest_path,
                " bytes");
  }
  return absolute;
}

Result<void> check_size(std::size_t size) noexcept {
  if (size == 0) return fail(Errc::invalid, "a pool needs a size; 0 was given");
  if (size <= largest_pool) return {};
  return fail(Errc::invalid, "the size ", Size{size}, " is more than a pool's limit of ",
              Size{largest_pool});
}

// Before any member has joined.
void format_with(const Metadata& metadata, std::uint16_t flags, std::size_t headroom,
                 bool elastic) noexcept {
  metadata.header().headroom.set(static_cast<Unit>(headroom >> metadata.geometry().unit_shift));
  metadata.header().elastic_clock.set(elastic ? 1 : 0);
  format(metadata, flags);
}

Error cannot_be_elastic() noexcept {
  return Error::literal(Errc::unsupported,
                        "an elastic pool takes its pages as they are used, so it is of host "
                        "memory, with no path and no "
                        "explicit huge pages, and is not shared under vm.overcommit_memory=2");
}

// For memory that only this process allocates from. The metadata gets a mapping of their own, so
// the memory is never touched.
Result<Pool> start_private(Resources resources, Heap asked, std::size_t headroom = 0,
                           bool elastic = false) {
  const Buffer range = resources.extent;
  PINYARD_TRY(check_size(range.size()));
  const Result<Heap> heap = choose_heap(asked, range.memory(), range.size());
  PINYARD_TRY(heap);
  const std::size_t unit = Geometry{range.size(), *heap, range.memory()}.bytes(1);
  const std::size_t skipped = -range.address() & (unit - 1);
  if (range.size() < skipped + unit) {
    return fail(Errc::invalid, "a range of ", Size{range.size()}, " holds no aligned ", Size{unit},
                ", the least that this heap hands out");
  }
  const Geometry geometry{range.size() - skipped, *heap, range.memory()};
  resources.extent = *range.slice(skipped, geometry.capacity());

  auto pages = os::Mapping::create({.size = geometry.metadata_size + geometry.extension_size,
                                    .flags = MAP_NORESERVE,
                                    .table = true});
  PINYARD_TRY(pages);
  (void)::madvise(pages->data(), pages->size(), MADV_NOHUGEPAGE);  // The tables are sparse.
  const Metadata metadata{pages->data(), pages->data() + geometry.metadata_size, geometry};
  format_with(metadata, 0, headroom, elastic);
  resources.separate_metadata = std::move(*pages);
  return Core::start(std::move(resources), metadata);
}

Result<Pool> start_shared(Storage storage, const Metadata& metadata, std::string path,
                          os::UnsharedDescriptor migration_guard = {}) {
  const Geometry& geometry = metadata.geometry();
  const Buffer extent{storage.base() + geometry.extent_offset, geometry.capacity()};
  // Has effect where shmem_enabled is "advise". A pool that is hardly used stays on small pages.
  const bool chooses_pages = (metadata.header().identity.flags & fixed_page_size) == 0;
  if (storage.lazy() && chooses_pages && extent.size() > os::huge_page_size()) {
    (void)::madvise(extent.writable_bytes().data() + os::huge_page_size(),
                    extent.size() - os::huge_page_size(), MADV_HUGEPAGE);
  }
  return Core::start({.extent = extent,
                      .storage = std::move(storage),
                      .path = std::move(path),
                      .migration_guard = std::move(migration_guard)},
                     metadata);
}

Result<Pool> create_on_device(const PoolOptions& options) {
  constexpr std::size_t device_page = 2 * MiB;
  if (options.page_size != 0 || options.node != -1 || !options.path.empty()) {
    return fail(Errc::invalid, "a pool of ", to_string(options.memory),
                " memory takes no path, page size or node");
  }
  const Result<component::DeviceDriver*> driver = component::driver_for(options.memory);
  PINYARD_TRY(driver);
  const Result<Buffer> memory =
      (*driver)->allocate(options.memory, options.device, align_up(options.size, device_page));
  PINYARD_TRY(memory);
  const auto free_memory = [from = *driver, all = *memory](void*) { from->free(all); };
  return start_private({.extent = *memory, .device_memory = {nullptr, free_memory}}, options.heap);
}

Result<Pool> create_private(const PoolOptions& options) {
  // A window's size is not known yet. Explicit huge pages are too dear to add one.
  const bool is_exact = options.memory != Memory::host || options.page_size > os::page_size();
  const Result<Heap> heap =
      is_exact ? options.heap : choose_heap(options.heap, options.memory, options.size);
  PINYARD_TRY(heap);
  const std::size_t headroom = is_exact ? 0 : headroom_for(options.size, *heap);
  auto storage = reserve_storage(options, options.size + headroom);
  PINYARD_TRY(storage);
  // A pool that is hardly used stays on small pages.
  if (options.page_size == 0 && storage->size() > os::huge_page_size()) {
    storage->prefer_huge(os::huge_page_size(), storage->size() - os::huge_page_size());
  }
  const Buffer extent{options.memory, reinterpret_cast<std::uintptr_t>(storage->base()),
                      storage->size()};
  return start_private({.extent = extent, .storage = std::move(*storage)}, *heap, headroom,
                       options.elastic);
}

const Membership& membership_of(Pool& pool) noexcept {
  return core_of(detail::PoolAccess::core(pool)).membership();
}

Result<void> claim_path(Pool& pool) {
  Resources& resources = core_of(detail::PoolAccess::core(pool)).resources();
  if (resources.path.empty()) return {};
  auto claim =
      guarded([&] { return PathClaim::take(resources.path, resources.storage.descriptor()); });
  PINYARD_TRY(claim);
  resources.path_claim = std::move(*claim);
  return {};
}

Result<Pool> create_shared(const PoolOptions& options) {
  // First, so that those who race with us wait for this pool rather than make one each.
  auto name = options.name.empty() ? os::Socket{} : claim_name(options.name);
  PINYARD_TRY(name);
  auto path = absolute_path(options.path);
  PINYARD_TRY(path);
  const Result<Heap> heap = choose_heap(options.heap, options.memory, options.size);
  PINYARD_TRY(heap);
  if (!path->empty()) PINYARD_TRY(check_no_earlier_pool(*path));
  const std::size_t headroom = headroom_for(options.size, *heap);
  const Geometry geometry{align_up(options.size, slab_unit) + headroom, *heap};
  auto storage = reserve_storage(options, geometry.file_size());
  PINYARD_TRY(storage);
  if (options.elastic && !storage->lazy()) return cannot_be_elastic();
  const Metadata metadata{storage->base(), geometry};
  if (*name) {
    store_name(metadata, options.name);
    metadata.channel_header().linger.set(options.linger.count());
  }
  format_with(metadata, (options.page_size != 0 ? fixed_page_size : 0) | (*name ? has_name : 0),
              headroom, options.elastic);
  auto pool = start_shared(std::move(*storage), metadata, std::move(*path));
  PINYARD_TRY(pool);
  PINYARD_TRY(core_of(detail::PoolAccess::core(*pool)).resources().storage.publish());
  (void)claim_path(*pool);  // The file is there by now, so this call must not fail.
  if (*name) PINYARD_TRY(registry().answer_to_name(membership_of(*pool), std::move(*name)));
  return pool;
}

Result<void> check_options(const PoolOptions& options) {
  PINYARD_TRY(settings::check());
  if (!options.name.empty()) {
    PINYARD_TRY(check_pool_name(options.name));
    if (options.memory != Memory::host || !options.path.empty()) {
      return fail(Errc::invalid, "a pool with a name is of host memory, and has no path");
    }
  }
  if (options.memory > Memory::cuda_managed) {
    return fail(Errc::invalid, "there is no kind of memory of number ",
                static_cast<int>(options.memory));
  }
  if (options.elastic && (options.memory != Memory::host || !options.path.empty() ||
                          options.page_size > os::page_size())) {
    return cannot_be_elastic();
  }
  // A window tells its own size.
  if (options.memory != Memory::mmio || options.size != 0) PINYARD_TRY(check_size(options.size));
  return {};
}

Result<Pool> create(PoolOptions options) {
  PINYARD_TRY(check_options(options));
  options.shared = options.shared || !options.name.empty();
  if (options.memory == Memory::host) {
    const bool shared = options.shared || !options.path.empty();
    return shared ? create_shared(options) : create_private(options);
  }
  if (options.shared) {
    return fail(Errc::unsupported, "a pool of ", to_string(options.memory),
                " memory has one member; lend its blocks through an Endpoint");
  }
  return options.memory == Memory::mmio ? create_private(options) : create_on_device(options);
}

// Nothing is written until the file has passed its checks.
Result<Pool> join_existing(Storage storage, std::string path, const PoolId* expected) {
  Result<StoredPool> stored = read_metadata(storage);
  // Another process may have migrated the file, which grows it, since we mapped it.
  if (!stored && os::file_size(storage.descriptor()).value_or(0) > storage.size()) {
    PINYARD_TRY(storage.remap());
    stored = read_metadata(storage);
  }
  PINYARD_TRY(stored);
  const Metadata& metadata = stored->metadata;
  if (expected != nullptr && metadata.header().identity.id != *expected) {
    return fail(Errc::gone, "the pool of this descriptor is gone; another has taken its place");
  }
  if (!path.empty()) {
    const Result<void> sound = audit_from_outside(metadata, storage.descriptor(), 1);
    // An audit of an older format means nothing if another process has migrated the file meanwhile.
    const bool overtaken = metadata.header().identity.version != stored->version;
    if (!sound && sound.error().code() != Errc::busy && !overtaken) return sound.error();
  }
  if (stored->needs_migration()) {
    auto guard = migrate(storage, metadata, path);
    PINYARD_TRY(guard);
    const Metadata migrated{storage.base(), metadata.geometry()};
    return start_shared(std::move(storage), migrated, std::move(path), std::move(*guard));
  }
  PINYARD_TRY(storage.secure_space());
  return start_shared(std::move(storage), metadata, std::move(path));
}

Result<Pool> attach(Wire descriptor) {
  PINYARD_TRY(settings::check());
  auto fields = DescriptorFields::decode(descriptor);
  PINYARD_TRY(fields);
  auto file = fields->open_file();
  PINYARD_TRY(file);
  auto storage = attach_storage(std::move(*file));
  PINYARD_TRY(storage);
  auto pool = join_existing(std::move(*storage), std::move(fields->path), &fields->id);
  PINYARD_TRY(pool);
  PINYARD_TRY(claim_path(*pool));
  // This member listens too, so that the descriptor and the name outlive the others.
  (void)pool->descriptor();
  auto name = share_name(membership_of(*pool));
  if (!name) {
    log::write(log::Level::warning,
               "the pool's name will not last for this member: ", name.error().message());
  } else if (*name) {
    PINYARD_TRY(registry().answer_to_name(membership_of(*pool), std::move(*name)));
  }
  return pool;
}

// Whoever owns the file can read and change every block.
Result<void> check_owner(int file, std::string_view path) {
  struct stat status {};
  if (::fstat(file, &status) != 0) return system_failure(errno, "cannot examine ", Quoted{path});
  if (status.st_uid == ::geteuid()) return {};
  return fail_native(Errc::denied, EACCES, Quoted{path}, " belongs to user ", status.st_uid,
                     ", who could read and change every block; to join it anyway, set any_owner");
}

Result<Pool> open_path(std::string_view path, OpenOptions options) {
  PINYARD_TRY(settings::check());
  auto storage = open_storage(path);
  PINYARD_TRY(storage);
  if (!options.any_owner) PINYARD_TRY(check_owner(storage->descriptor(), path));
  auto absolute = absolute_path(path);
  PINYARD_TRY(absolute);
  PINYARD_TRY(check_no_earlier_pool(*absolute));
  auto pool = join_existing(std::move(*storage), std::move(*absolute), nullptr);
  if (!pool) return with_context(pool.error(), Quoted{path});
  PINYARD_TRY(claim_path(*pool));
  return pool;
}

Result<Pool> find(std::string_view name) {
  PINYARD_TRY(settings::check());
  PINYARD_TRY(check_pool_name(name));
  auto found = request_by_name(name, name_timeout);
  PINYARD_TRY(found);
  auto storage = attach_storage(std::move(found->file));
  PINYARD_TRY(storage);
  auto pool = join_existing(std::move(*storage), {}, nullptr);
  PINYARD_TRY(pool);
  PINYARD_TRY(registry().answer_to_name(membership_of(*pool), std::move(found->name)));
  (void)pool->descriptor();  // as in attach()
  return pool;
}

// Between any two steps another process may make the pool, or be the last to leave it.
Result<Pool> join_or_create(const PoolOptions& options) {
  PINYARD_TRY(check_options(options));
  const bool named = !options.name.empty();
  if (options.memory != Memory::host || (!named && options.path.empty())) {
    return fail(Errc::invalid, "join_or_create needs host memory, and a name or a path");
  }
  // A creator may be preempted between bind() and listen(). A path is never half there.
  for (const Deadline deadline{named ? name_timeout : std::chrono::seconds{1}};;) {
    const bool last_try = deadline.passed();
    auto joined = named ? find(options.name) : open_path(options.path, {options.any_owner});
    if (joined) core_of(detail::PoolAccess::core(*joined)).ends.linger = options.linger;
    if (joined ||
        (named ? joined.error().code() != Errc::gone : joined.error().native() != ENOENT)) {
      return joined;
    }
    auto made = create(options);
    if (made || made.error().code() != Errc::busy || last_try) return made;
    os::sleep_for(std::chrono::milliseconds{1});
  }
}

}  // namespace
}  // namespace pinyard::pool

namespace pinyard {

Result<Pool> Pool::create(const PoolOptions& options) noexcept {
  return guarded([&] { return pool::create(options); });
}

Result<Pool> Pool::over(Buffer range, Heap heap) noexcept {
  PINYARD_TRY(settings::check());
  PINYARD_TRY(checked_range(range));
  if (range.read_only()) return fail(Errc::invalid, "a pool cannot lie over a read-only buffer");
  return guarded([&] { return pool::start_private({.extent = range}, heap); });
}

Result<Pool> Pool::attach(Wire descriptor) noexcept {
  return guarded([&] { return pool::attach(descriptor); });
}

Result<Pool> Pool::find(std::string_view name) noexcept {
  return guarded([&] { return pool::find(name); });
}

Result<Pool> Pool::join_or_create(const PoolOptions& options) noexcept {
  return guarded([&] { return pool::join_or_create(options); });
}

Result<Pool> Pool::open(std::string_view path, OpenOptions options) noexcept {
  return guarded([&] { return pool::open_path(path, options); });
}

}  // namespace pinyard
