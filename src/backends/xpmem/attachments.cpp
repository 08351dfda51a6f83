#include "backends/xpmem/attachments.hpp"

#include <sys/mman.h>

#include "os/mapping.hpp"
#include "os/standard_fds.hpp"
#include "settings/share.hpp"

namespace pinyard::backends::xpmem {
namespace {

// A merged attachment starts with no page present, so merging stops paying at some size.
constexpr std::size_t max_merged_size = 1 * GiB;

struct AttachmentCache {
  ranges::Table<Attachment> table;
  std::atomic<ranges::Space> last_space{0};
};

constinit os::PerProcess<AttachmentCache> attachment_cache;

}  // namespace

Result<std::shared_ptr<const Permit>> Permit::get(const Library& library, const Segment& segment) {
  const CancelDeferred deferred;
  const os::StandardFdsReserved reserved;
  auto permit = std::make_shared<Permit>(library, segment.pages);
  permit->id = library.get(segment.id, read_and_write, by_file_mode, nullptr);
  if (permit->id != -1) return permit;
  const int number = errno;
  if (number == EACCES)
    return system_failure(number, "xpmem_get failed (only the owner's user may attach)");
  return fail_native(Errc::unsupported, number, "xpmem_get failed: ", errno_text(number));
}

Permit::~Permit() {
  const CancelDeferred deferred;
  if (id != -1) library.release(id);
}

// The module attaches only for reading and writing, but maps each page with the rights that the
// attachment has at the time. Its protection must change as a whole: a split kills the process.
Result<Attachment> Attachment::create(std::shared_ptr<const Permit> permit, Range remote,
                                      bool writable) noexcept {
  const CancelDeferred deferred;
  const Place place{permit->id, static_cast<off_t>(remote.begin - permit->pages.begin)};
  void* base = permit->library.attach(place, remote.size(), nullptr);
  int number = errno;
  if (base != MAP_FAILED) {
    Attachment made{std::move(permit), base, remote.begin};
    if (writable || ::mprotect(base, remote.size(), PROT_READ) == 0) return made;
    number = errno;
  }
  return fail_native(Errc::unsupported, number, "cannot attach ", Size{remote.size()}, " at ",
                     Hex{remote.begin}, ": ", errno_text(number));
}

Attachment::~Attachment() {
  const CancelDeferred deferred;
  if (permit_ != nullptr) permit_->library.detach(base_);
}

Attachments::Attachments(std::shared_ptr<const Permit> permit)
    : permit_{std::move(permit)},
      table_{attachment_cache->table},
      spaces_{attachment_cache->last_space += 2} {}

Attachments::~Attachments() {
  if (permit_ == nullptr) return;
  table_.retire(space(false));
  table_.retire(space(true));
}

Range Attachments::widened(Range pages, bool writable) const {
  const Range rounded = pages.rounded_out(std::size_t{1} << settings::xpmem_log_align.get());
  Range wide = rounded.intersection(permit_->pages).hull(pages);
  const std::size_t limit = std::min(max_merged_size, settings::xpmem_max_bytes.get());
  for (const Held& neighbour : table_.overlapping(space(writable), wide)) {
    if (const Range both = wide.hull(neighbour.range()); both.size() <= limit) wide = both;
  }
  return wide;
}

Result<Attachments::Held> Attachments::attach(Range remote, bool writable) const {
  const Range pages = remote.rounded_out(os::page_size());
  const auto attach_and_keep = [&](Range range) -> Result<Held> {
    auto attachment = Attachment::create(permit_, range, writable);
    PINYARD_TRY(attachment);
    return table_.insert(space(writable), range, std::move(*attachment));
  };

  auto held = attach_and_keep(widened(pages, writable));
  if (!held) held = attach_and_keep(pages);
  if (!held && held.error().native() == ENOMEM && !table_.trim({}).none()) {
    held = attach_and_keep(pages);
  }
  table_.trim({settings::xpmem_max_attachments.get(), settings::xpmem_max_bytes.get()});
  return held;
}

}  // namespace pinyard::backends::xpmem
