#include "pool/member/borrower.hpp"

#include <algorithm>

#include "pool/format/identity.hpp"

namespace pinyard::pool {
namespace {

using component::Hazard;

// Each bounds a step's work, and keeps up with what the step adds.
constexpr std::size_t own_rows_searched = 4;
constexpr std::size_t rows_probed_at_open = 8;

Error cannot_borrow(const Error& cause) noexcept {
  return fail_native(Errc::unsupported, cause.native(), cause.message());
}

// A death in here leaves a dead borrower's row.
void vacate_row(BorrowerRow& row) noexcept {
  row.overflow.store(0);
  for (Hazard::Word& word : row.hazards) word.store(0);
  row.serial.set(0);
}

}  // namespace

Result<Borrower::Opened> Borrower::open(int passed, std::size_t size, std::size_t alignment) {
  auto mapping = os::Mapping::create({.size = size, .fd = passed, .alignment = alignment});
  if (!mapping) return cannot_borrow(mapping.error());
  const Result<Metadata> metadata = read_live_metadata(*mapping);
  PINYARD_TRY(metadata);

  const Serial serial = metadata->borrowers().last_serial.fetch_add(1) | ~serial_mask;
  auto borrower = std::make_unique<Borrower>(*metadata, serial);
  if (const auto shown = borrower->show_life(passed); !shown) return cannot_borrow(shown.error());
  return Opened{std::move(*mapping), std::move(borrower)};
}

// A lock belongs to an open file description. The one that was passed is the owner's too, and a
// lock on it would outlast us, so it serves only for a file that we may not open again.
Result<void> Borrower::show_life(int passed) {
  bool own = false;
  const auto take_lock = [&]() -> Result<void> {
    auto opened = os::FileLock::open([&] {
      auto again = os::reopen(passed, O_RDONLY);
      own = static_cast<bool>(again);
      return own ? std::move(again) : os::duplicate(passed);
    });
    PINYARD_TRY(opened);
    lock_ = *std::move(opened);
    if (lock_.lock(serial_)) return {};
    return system_failure(errno, "cannot lock the pool's file");
  };
  PINYARD_TRY(take_lock());
  if (!own) return {};
  vacate_some_dead_rows(lock_.get());
  lock_.close_descriptor();
  // On overlayfs the lock has gone with the descriptor, which must then be kept.
  return os::is_locked(passed, serial_) ? Result<void>{} : take_lock();
}

Borrower::Borrower(const Metadata& metadata, Serial serial) noexcept
    : metadata_{metadata}, serial_{serial} {}

Borrower::~Borrower() {
  for (BorrowerRow* row : rows_) vacate_row(*row);
}

Hazard Borrower::protect_slowly(std::uint64_t value) {
  const Lock lock{mutex_};
  for (std::size_t left = std::min(rows_.size(), own_rows_searched); left > 0 || claim_row();) {
    for (Hazard::Word& word : rows_[next_row_]->hazards) {
      if (!try_publish(word, value)) continue;
      last_used_.store(&word, std::memory_order_release);
      return Hazard::exact(word);
    }
    next_row_ = (next_row_ + 1) % rows_.size();
    left -= left > 0 ? 1 : 0;
  }
  if (rows_.empty()) return {};
  rows_.front()->overflow.fetch_add(1);
  return Hazard::counted(rows_.front()->overflow);
}

// Half of the table is kept for the first rows of others.
bool Borrower::claim_row() {
  const std::span<BorrowerRow> all = metadata_.all_borrower_rows();
  const std::size_t end = rows_.empty() ? all.size() : all.size() / 2;
  const std::size_t start = rows_.empty() ? 0 : rows_.back() - all.data() + 1;
  if (rows_.size() == rows_.capacity()) rows_.reserve(2 * rows_.size() + 1);
  for (std::size_t index = start; index < end; ++index) {
    Serial vacant = 0;
    raise_high_water(metadata_.borrowers().rows_used, static_cast<std::uint32_t>(index + 1));
    if (all[index].serial.get() == 0 &&
        all[index].serial.compare_exchange_strong(vacant, serial_)) {
      next_row_ = rows_.size();
      rows_.push_back(&all[index]);
      return true;
    }
  }
  return false;
}

// Taking a row over first keeps two of us from both emptying it.
void Borrower::vacate_some_dead_rows(int file) const noexcept {
  const std::span<BorrowerRow> rows = metadata_.borrower_rows();
  Serial last_dead = 0;
  std::size_t probes = rows_probed_at_open;
  for (std::size_t step = 0; step < rows.size() && probes > 0; ++step) {
    BorrowerRow& row = rows[(serial_ * rows_probed_at_open + step) % rows.size()];
    Serial serial = row.serial.get();
    if (serial == 0) continue;
    if (serial != last_dead && is_alive(file, serial)) {
      --probes;
    } else if (last_dead = serial; row.serial.compare_exchange_strong(serial, serial_)) {
      vacate_row(row);
    }
  }
}

ViewedRanges::ViewedRanges(const Membership& self) noexcept {
  if (self.file && !guarded([&] { return collect(self); })) everything_ = true;
}

Result<void> ViewedRanges::collect(const Membership& self) {
  for (const BorrowerRow& row : self.metadata.borrower_rows()) {
    const std::size_t before = ranges_.size();
    if (row.overflow.load() != 0) ranges_.push_back({0, largest_pool});
    for (const std::uint64_t hazard : row.hazards) {
      if (hazard != 0) ranges_.push_back(Borrower::decode(hazard));
    }
    // Not through `self.file`, which may be the very description that has a borrower's lock.
    if (ranges_.size() != before && !is_alive(self.liveness_lock.get(), row.serial.get())) {
      ranges_.resize(before);
    }
  }
  std::ranges::sort(ranges_, {}, &Range::begin);
  for (std::size_t i = 1; i < ranges_.size(); ++i) {
    ranges_[i].end = std::max(ranges_[i].end, ranges_[i - 1].end);
  }
  return {};
}

bool ViewedRanges::overlap(Range range) const noexcept {
  const auto after = std::ranges::lower_bound(ranges_, range.end, {}, &Range::begin);
  return everything_ || (after != ranges_.begin() && std::prev(after)->end > range.begin);
}

}  // namespace pinyard::pool
