#include "store.hpp"

#include <utility>

namespace kvstore {

Store::Store(pinyard::Endpoint& endpoint, std::size_t in_memory, std::size_t in_file,
             const char* folder)
    : endpoint_{endpoint},
      pool_{pinyard::Pool::create(
                {.size = in_memory * page_size, .shared = true, .heap = pinyard::Heap::range})
                .value()},
      file_{folder, in_file, pool_.extent()},
      slots_(in_file) {}

std::vector<pinyard::Block> Store::allocate(std::size_t count) {
  const std::lock_guard lock{mutex_};
  ++now_;
  std::vector<pinyard::Block> blocks(count);
  for (pinyard::Block& block : blocks) block = allocate_page();
  return blocks;
}

void Store::insert(std::span<const Page> pages, std::span<pinyard::Block> blocks) {
  const std::lock_guard lock{mutex_};
  ++now_;
  for (std::size_t i = 0; i < pages.size(); ++i) {
    Entry& entry = entries_[pages[i].key];
    if (entry.memory) {
      end_loans_of(entry);
    } else {
      queue_.push_back({pages[i].key, now_});
    }
    entry = {now_, std::move(blocks[i]), std::nullopt};
  }
}

void Store::lend(Message& request, Time& loan) {
  const std::lock_guard lock{mutex_};
  auto earlier = loans_.extract(loan);
  pinyard::Export lent =
      earlier ? std::move(earlier.mapped())
              : endpoint_.share(pool_.extent(), pinyard::Access::remote_read).value();
  loan = ++now_;
  const std::uintptr_t base = pool_.extent().address();
  for (bool in_memory = false; !in_memory;) {
    in_memory = true;
    for (std::size_t i = 0; i < request.count; ++i) {
      const auto found = entries_.find(request.pages[i].key);
      if (found == entries_.end()) {
        request.count = i;
        break;
      }
      Entry& entry = found->second;
      entry.used = now_;
      request.pages[i].offset = entry.memory.buffer().address() - base;
      in_memory = in_memory && entry.memory;
    }
    if (!in_memory) load(std::span{request.pages}.first(request.count));
  }
  request.loan.set(lent.handle());
  loans_[loan] = std::move(lent);
}

void Store::end_loan(Time loan) {
  const std::lock_guard lock{mutex_};
  loans_.erase(loan);
}

pinyard::Block Store::allocate_page() {
  for (;;) {
    pinyard::Result<pinyard::Block> block = pool_.allocate(page_size, 4096);  // for O_DIRECT
    if (block || !evict()) return std::move(block).value();
  }
}

// Spills a batch of pages. One that was used since it joined the queue joins it again, and one of
// the present request stays.
bool Store::evict() {
  std::vector<pinyard::Block> freed;
  std::vector<SpillFile::Transfer> writes;
  for (auto looks = 2 * queue_.size();
       looks > 0 && !queue_.empty() && freed.size() < SpillFile::depth; --looks) {
    const auto [key, used] = queue_.front();
    queue_.pop_front();
    Entry& entry = entries_.at(key);
    if (entry.used != used || entry.used == now_) {
      queue_.push_back({key, entry.used});
      continue;
    }
    end_loans_of(entry);
    if (!entry.slot) {
      entry.slot = take_slot(key);
      writes.push_back({entry.memory.buffer(), *entry.slot});
    }
    freed.push_back(std::move(entry.memory));
  }
  file_.run(SpillFile::Direction::write, writes);
  return !freed.empty();
}

std::size_t Store::take_slot(Key key) {
  const std::size_t slot = std::exchange(next_slot_, (next_slot_ + 1) % slots_.size());
  const auto earlier = entries_.find(std::exchange(slots_[slot], key));
  if (earlier != entries_.end() && earlier->second.slot == slot) {
    earlier->second.slot.reset();
    if (!earlier->second.memory) entries_.erase(earlier);
  }
  return slot;
}

// The room comes first, since making it may overwrite the very slots that are wanted.
void Store::load(std::span<const Page> pages) {
  const auto is_spilled = [&](const Page& page) {
    const auto found = entries_.find(page.key);
    return found != entries_.end() && !found->second.memory;
  };
  std::vector<pinyard::Block> room(std::ranges::count_if(pages, is_spilled));
  for (pinyard::Block& block : room) block = allocate_page();
  std::vector<SpillFile::Transfer> reads;
  for (const Page& page : pages) {
    if (!is_spilled(page)) continue;
    Entry& entry = entries_.at(page.key);
    entry.memory = std::move(room[reads.size()]);
    queue_.push_back({page.key, now_});
    reads.push_back({entry.memory.buffer(), entry.slot.value()});
  }
  file_.run(SpillFile::Direction::read, reads);
}

// No later loan has this page. A client that is still reading gets `stale`, and asks again.
void Store::end_loans_of(const Entry& entry) {
  loans_.erase(loans_.begin(), loans_.upper_bound(entry.used));
}

}  // namespace kvstore
