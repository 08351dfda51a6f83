#include "backends/xpmem/attachments.hpp"

#include <sys/mman.h>

#include "os/mapping.hpp"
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

Result<std::shared_ptr<const Permit>> Permit::get(const Library& library, Id segment) {
  auto permit = std::make_shared<Permit>(library);
  permit->id = library.get(segment, read_and_write, by_file_mode, nullptr);
  if (permit->id != -1) return permit;
  return system_failure(errno, "xpmem_get failed (only the owner's user may attach)");
}

Permit::~Permit() {
  const CancelDeferred deferred;
  if (id != -1) library.release(id);
}

Result<Attachment> Attachment::create(std::shared_ptr<const Permit> permit, Range remote) noexcept {
  const CancelDeferred deferred;
  const Place place{permit->id, static_cast<off_t>(remote.begin)};
  void* base = permit->library.attach(place, remote.size(), nullptr);
  if (base != MAP_FAILED) return Attachment{std::move(permit), base, remote.begin};
  const int number = errno;
  return fail_native(Errc::unsupported, number, "cannot attach ", Size{remote.size()}, " at ",
                     Hex{remote.begin}, ": ", errno_text(number));
}

Attachment::~Attachment() {
  const CancelDeferred deferred;
  if (permit_ != nullptr) permit_->library.detach(base_);
}

Attachments::Attachments(std::shared_ptr<const Permit> permit, std::uintptr_t highest_address)
    : permit_{std::move(permit)},
      highest_address_{align_down(highest_address, os::page_size())},
      table_{attachment_cache->table},
      space_{++attachment_cache->last_space} {}

Range Attachments::widened(Range pages) const {
  Range wide = pages.rounded_out(std::size_t{1} << settings::xpmem_log_align.get());
  wide.end = std::max(pages.end, std::min(wide.end, highest_address_));
  const std::size_t limit = std::min(max_merged_size, settings::xpmem_max_bytes.get());
  for (const Held& neighbour : table_.overlapping(space_, wide)) {
    if (const Range both = wide.hull(neighbour.range()); both.size() <= limit) wide = both;
  }
  return wide;
}

Result<Attachments::Held> Attachments::attach(Range remote) {
  const Range pages = remote.rounded_out(os::page_size());
  const auto attach_and_keep = [this](Range range) -> Result<Held> {
    auto attachment = Attachment::create(permit_, range);
    PINYARD_TRY(attachment);
    return table_.insert(space_, range, std::move(*attachment));
  };

  auto held = attach_and_keep(widened(pages));
  if (!held) held = attach_and_keep(pages);
  if (!held && held.error().native() == ENOMEM && !table_.trim({}).none()) {
    held = attach_and_keep(pages);
  }
  table_.trim({settings::xpmem_max_attachments.get(), settings::xpmem_max_bytes.get()});
  return held;
}

}  // namespace pinyard::backends::xpmem
