#include "ranges/table.hpp"

#include "ranges/edit.hpp"

namespace pinyard::ranges {
namespace {

class ValueStore final : public Store {
 public:
  ValueStore(PayloadLayout payload, void (*destroy)(Entry&) noexcept)
      : Store(payload), destroy_(destroy) {}

 private:
  void dispose(const EntryList& dead) noexcept override {
    for (Entry& entry : dead) destroy_(entry);
  }

  void (*destroy_)(Entry&) noexcept;
};

}  // namespace

UntypedTable::UntypedTable(PayloadLayout payload, Destroy destroy)
    : alignment_(payload.alignment), store_(std::make_shared<ValueStore>(payload, destroy)) {}

Range UntypedTable::placed(Space space, Range range) noexcept {
  const std::uintptr_t shift = shift_of(space);
  return Range{range.begin + shift, std::min(range.end, UINTPTR_MAX - shift) + shift};
}

Hold UntypedTable::search(Space space, Range range) const noexcept {
  const Query query{placed(space, range), only(space)};
  if (Hold hit = store_->try_find(query)) {
    return hit;
  }
  return Store::Edit(*store_).find(query);
}

Hold UntypedTable::insert(Space space, Range range, Move move, void* value) {
  const Range at = placed(space, range);
  Store::Edit edit(*store_);
  Entry& fresh = edit.reserve(at, only(space).want);
  move(detail::payload_of(fresh, alignment_), value);
  edit.for_each(at, [&](Entry& old) {
    if (space_of(old) == space && at.begin <= old.begin && old.end <= at.end) {
      edit.retire(old);
    }
  });
  edit.collect_retired();
  return edit.publish(fresh, Retention::evictable);
}

void UntypedTable::overlapping(Space space, Range range, std::vector<Hold>& found) const {
  std::vector<Entry*> entries;
  const Store::Edit edit(*store_);
  edit.for_each(placed(space, range), [&](Entry& entry) {
    if (space_of(entry) == space) {
      entries.push_back(&entry);
    }
  });
  std::ranges::sort(entries);
  entries.erase(std::unique(entries.begin(), entries.end()), entries.end());
  found.reserve(entries.size());  // first, so that no hold ends under the lock
  for (Entry* entry : entries) {
    found.push_back(Store::Edit::hold(*entry));
  }
}

void UntypedTable::retire(Space space, Range range) noexcept {
  Store::Edit edit(*store_);
  edit.invalidate(placed(space, range), only(space));
  edit.collect_retired();
}

bool UntypedTable::evict_all(Space space, Range range) noexcept {
  if (!Store::Edit(*store_).evict_all(placed(space, range), only(space))) {
    return false;
  }
  // Another thread may be part way through destroying a value that lay there.
  return Store::Edit(*store_).await_leaving();
}

Usage UntypedTable::trim(Usage limit) noexcept {
  Store::Edit edit(*store_);
  return edit.evict(edit.usage() - edit.leaving() - limit);
}

Usage UntypedTable::usage() const noexcept { return Store::Edit(*store_).usage(); }

bool UntypedTable::freeze() noexcept { return Store::Edit(*store_).freeze(); }

void UntypedTable::thaw() noexcept { Store::Edit(*store_).thaw(); }

}  // namespace pinyard::ranges
