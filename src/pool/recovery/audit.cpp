#include "pool/recovery/audit.hpp"

#include <unordered_set>

#include "base/failure.hpp"
#include "base/wire.hpp"
#include "os/futex.hpp"
#include "pool/format/references.hpp"
#include "pool/format/ring.hpp"
#include "pool/format/spans.hpp"
#include "pool/member/membership.hpp"

namespace pinyard::pool {
namespace {

template <class... Parts>
Error corruption(const Parts&... parts) noexcept {
  return fail(Errc::corrupt, "the pool's bookkeeping was overwritten: ", parts...);
}

class Audit {
 public:
  Audit(const Metadata& metadata, Derived derived) noexcept
      : metadata_(metadata), header_(metadata.header()), derived_(derived == Derived::checked) {}

  Result<void> run() noexcept {
    PINYARD_TRY(check_tables());
    for (Unit unit = 0; unit < metadata_.geometry().units;) {
      const std::optional<Span> span = metadata_.span_at(unit);
      if (!span) return corruption("no span starts at offset ", metadata_.geometry().bytes(unit));
      PINYARD_TRY(check_span(*span));
      unit = span->end();
    }
    for (std::uint32_t index = 0; index < metadata_.channels_used(); ++index) {
      if (!is_sound(Ring{metadata_, index}))
        return corruption("channel ", index, " contradicts its blocks");
    }
    PINYARD_TRY(check_references());
    if (!derived_) return guarded([this] { return check_cloned_blocks(); });
    if (units_in_use_ != header_.units_in_use.get())
      return corruption("the space in use is miscounted");
    if (!bins_are_sound()) return corruption("the index of free space contradicts the spans");
    if (!slab_lists_are_sound()) return corruption("a list of slabs leads astray");
    if (!counts_match_links()) return corruption("the references to cloned blocks are miscounted");
    return {};
  }

 private:
  [[nodiscard]] Result<void> check_tables() const noexcept {
    if (header_.members_used.get() > member_limit ||
        header_.slots_used.get() > metadata_.geometry().slots ||
        header_.references_used.get() > metadata_.geometry().references ||
        metadata_.channel_header().segments_used.get() > metadata_.geometry().segments ||
        header_.channels_used.get() > metadata_.geometry().channels) {
      return corruption("a table has more entries than room");
    }
    for (const Member& member : metadata_.members()) {
      if (member.serial.get() > serial_mask) return corruption("a member has an impossible number");
    }
    constexpr std::uint32_t flags = slot_owns_slabs | slot_fences | slot_abandoned;
    for (const ThreadSlot& slot : metadata_.slots()) {
      if ((slot.holder.load() & ~flags) >= member_limit || slot.closed.load() > slot_revoked) {
        return corruption("a thread's slot has an impossible state");
      }
    }
    return {};
  }

  Result<void> check_span(const Span& span) noexcept {
    const std::size_t offset = metadata_.offset(span);
    if (span.owner != 0 &&
        (span.owner > metadata_.slots().size() ||
         (metadata_.slots()[span.owner - 1].holder.load() & slot_owns_slabs) == 0)) {
      return corruption("the slab at offset ", offset, " belongs to a vacant slot");
    }
    const Unit pointing = span.blocks() > 1 ? span.length : derived_ ? 1 : 0;
    for (Unit unit = span.end() - pointing; unit < span.end(); ++unit) {
      if (metadata_.record(unit).start.get() != span.start) {
        return corruption("the span at offset ", offset, " is not found from its own units");
      }
    }
    if (derived_ && span.is_free() && follows_free_) {
      return corruption("two free spans meet at offset ", offset);
    }
    follows_free_ = span.is_free();
    free_spans_ += span.is_free() ? 1 : 0;
    units_in_use_ += span.is_free() ? 0 : span.length;
    if (!span.is_free())
      link_balance_ +=
          metadata_.record(span.start).retains.get() * scrambled(~std::size_t{span.start});
    units_owned_ += span.owner != 0 ? span.length : 0;
    const bool listed = metadata_.record(span.start).previous.get() != span.start;
    listed_slabs_ += span.has_class() && (listed || span.owner != 0) ? 1 : 0;

    std::size_t at = offset;
    for (const StateWord& word : metadata_.words(span)) {
      PINYARD_TRY(check_word(word, at, metadata_.geometry().card_of_unit(span.start)));
      if (const State state = load_state(word); state.has_references()) {
        link_balance_ += state.tag() * scrambled(at);
        uncounted_blocks_ += state.tag() == 0 ? 1 : 0;
        ++cloned_blocks_;
      }
      at += metadata_.block_size(span);
    }
    return {};
  }

  Result<void> check_references() noexcept {
    const Geometry& geometry = metadata_.geometry();
    for (std::uint32_t index = 0; index < metadata_.references().size(); ++index) {
      const Reference& reference = metadata_.all_references()[index];
      const bool in_use = (reference.link.get() & Reference::in_use) != 0;
      const State state = load_state(reference.state);
      const std::optional<Location> block = target_of(metadata_, reference);
      const std::optional<Span> span = retained_by(metadata_, reference);
      // A death under the lock can leave a link to nothing, but only in a reference that it held.
      const bool must_lead = derived_ || state.in_transit();
      if (state.has_references() || (!in_use && !state.is_free()) ||
          (must_lead && in_use && !block && !span)) {
        return corruption("reference ", index, " leads to no cloned block");
      }
      if (block || state != held_for_borrowers) {
        PINYARD_TRY(check_word(reference.state, geometry.offset_of_reference(index),
                               geometry.card_of_reference(index)));
      }
      if (block) link_balance_ -= scrambled(block->offset);
      if (span) link_balance_ -= scrambled(~std::size_t{span->start});
      vacant_references_ += in_use ? 0 : 1;
    }
    return {};
  }

  // A death leaves counts wrong, but never a cloned block without a link.
  [[nodiscard]] Result<void> check_cloned_blocks() const {
    std::unordered_set<std::size_t> linked;
    for (const Reference& reference : metadata_.references()) {
      if (const auto block = target_of(metadata_, reference)) linked.insert(block->offset);
    }
    if (linked.size() == cloned_blocks_) return {};
    return corruption("no reference leads to a cloned block");
  }

  // With this, one sum compares every block's count with its links.
  static std::uint64_t scrambled(std::size_t offset) noexcept {
    return checksum(std::as_bytes(std::span{&offset, 1})) | 1;
  }

  [[nodiscard]] bool counts_match_links() const noexcept {
    const std::span<Reference> all = metadata_.references();
    std::uint64_t next = header_.vacant_reference.get();
    for (std::uint32_t left = vacant_references_; left > 0; --left) {
      if (next - 1 >= all.size()) return false;
      next = all[next - 1].link.get();
    }
    return next == 0 && link_balance_ == 0 && uncounted_blocks_ == 0;
  }

  [[nodiscard]] Result<void> check_word(const StateWord& word, std::size_t offset,
                                        std::uint32_t card) const noexcept {
    const State state = load_state(word);
    // A state that changes under us is in the hands of a live member.
    if (is_sound(state, offset, card) || load_state(word) != state || is_sound(state, offset, card))
      return {};
    return corruption("the block at offset ", offset, " has the impossible state ",
                      Hex{state.bits()});
  }

  [[nodiscard]] bool is_sound(State state, std::size_t offset, std::uint32_t card) const noexcept {
    if (state.is_free() || (has_cards_ && state.has_references())) return true;
    if (state.is_part()) return leads_on(state, offset);
    const bool has_member = state.member() != nobody &&
                            state.member() < metadata_.members().size() &&
                            metadata_.members()[state.member()].serial.get() != 0 &&
                            (!has_cards_ || metadata_.has_card(state.member(), card));
    switch (state.status()) {
      case State::Status::given:
        return (has_member || state.member() == nobody) &&
               state.tag() < header_.tickets_given.get();
      case State::Status::queued: return has_member || Ring::committed(metadata_, state, offset);
      default: return has_member && state.tag() == 0;
    }
  }

  [[nodiscard]] bool leads_on(State part, std::size_t offset) const noexcept {
    const std::optional<Location> next = metadata_.locate(part.next_part());
    if (!next || part.next_part() == offset || metadata_.channel_header().has_parts.get() == 0) {
      return false;
    }
    const State state = load_state(*next->state);
    return state.status() == State::Status::queued ||
           (state.status() == State::Status::held && (state.is_part() || state.member() != nobody));
  }

  [[nodiscard]] bool is_sound(const Ring& ring) const noexcept {
    const Channel& channel = ring.channel();
    const std::uint64_t known_head = channel.known_head.get();
    const std::uint64_t tail = channel.tail.get();
    const std::uint64_t saved_until = channel.saved_until.get();
    const std::uint64_t head = channel.head.get();
    const std::uint64_t unsaved = ring.first_unsaved();
    if (channel.name_size.get() > longest_channel_name || known_head > head ||
        tail - std::min(tail, unsaved) > ring_size ||
        saved_until - std::min(saved_until, head) > metadata_.segment_keys().size() * ring_size) {
      return false;
    }
    for (std::uint64_t position = head; position - head < unsaved - head + ring_size; ++position) {
      if (position >= std::max(tail, saved_until) && ring.awaits(position)) continue;
      const std::optional<std::size_t> offset = ring.sent_at(position);
      // The ring may still have a cell that was saved, but the copy is the one that lasts.
      if (position < saved_until && (!offset || ring.saved_at(position) != offset) &&
          position >= channel.head.get()) {
        return false;
      }
      if (offset && ring.still_holds({position, *offset})) continue;
      // Somebody has taken it since, or is doing so, or died doing so.
      const bool has_taker = channel.receiver.get() != 0 || channel.has_many_takers.get() != 0;
      if (position >= channel.head.get() + (has_taker ? 1 : 0)) return false;
    }
    return true;
  }

  [[nodiscard]] bool bins_are_sound() const noexcept {
    Unit listed = 0;
    for (unsigned bin = 0; bin < bin_count; ++bin) {
      Unit previous = no_unit;
      for (Unit unit = header_.bins[bin].get(); unit != no_unit; ++listed) {
        const std::optional<Span> span = metadata_.span_at(unit);
        if (!span || !span->is_free() || bin_of(span->length) != bin ||
            metadata_.record(span->end() - 1).start.get() != unit ||
            metadata_.record(unit).previous.get() != previous) {
          return false;
        }
        previous = std::exchange(unit, metadata_.record(unit).next.get());
        if (listed == free_spans_) return false;
      }
      const bool filled = (header_.filled_bins[bin / 64].get() >> bin % 64 & 1) != 0;
      if (filled != (previous != no_unit)) return false;
    }
    return listed == free_spans_;
  }

  [[nodiscard]] bool slab_lists_are_sound() const noexcept {
    Unit listed = 0;
    const auto is_list = [&](Unit first, const auto& belongs) {
      for (Unit unit = first, previous = no_unit; unit != no_unit; ++listed) {
        const std::optional<Span> slab = metadata_.span_at(unit);
        if (!slab || !belongs(*slab) || metadata_.record(unit).previous.get() != previous)
          return false;
        previous = std::exchange(unit, metadata_.record(unit).next.get());
      }
      return true;
    };
    for (unsigned size_class = 0; size_class < class_count; ++size_class) {
      const auto belongs = [&](const Span& slab) {
        return slab.kind == Span::kind_of(size_class) && slab.owner == 0 && slab.has_many_blocks();
      };
      if (!is_list(header_.partial_slabs[size_class].get(), belongs)) return false;
    }
    for (std::size_t index = 0; index < metadata_.slots().size(); ++index) {
      const ThreadSlot& slot = metadata_.all_slots()[index];
      const auto belongs = [&](const Span& slab) { return slab.owner == index + 1; };
      if ((slot.holder.load() & slot_owns_slabs) != 0 && !is_list(slot.first_slab.load(), belongs))
        return false;
    }
    return listed == listed_slabs_ && units_owned_ == header_.units_owned.get();
  }

  const Metadata& metadata_;
  const Header& header_;
  bool derived_;
  bool has_cards_ = header_.identity.version > 1;
  bool follows_free_ = false;
  Unit free_spans_ = 0;
  Unit units_in_use_ = 0;
  Unit units_owned_ = 0;
  Unit listed_slabs_ = 0;
  std::uint64_t link_balance_ = 0;
  std::size_t cloned_blocks_ = 0;
  std::uint32_t uncounted_blocks_ = 0;
  std::uint32_t vacant_references_ = 0;
};

}  // namespace

Result<void> audit(const Metadata& metadata, Derived derived) noexcept {
  return Audit{metadata, derived}.run();
}

Result<void> audit_from_outside(const Metadata& metadata, int file, int attempts) noexcept {
  const Header& header = metadata.header();
  for (int attempt = 0; attempt < attempts; ++attempt) {
    if (attempt != 0) os::sleep_for(std::chrono::milliseconds{2});
    const std::uint32_t turn = header.lock_count.get();
    const Serial holder = header.lock.get() & serial_mask;
    if (is_alive(file, holder)) continue;
    const bool is_current = holder == 0 && header.identity.version > 1;
    Result<void> sound = audit(metadata, is_current ? Derived::checked : Derived::ignored);
    // A corruption counts only if nobody had the lock meanwhile.
    if (sound || ((header.lock.get() & serial_mask) == holder && header.lock_count.get() == turn)) {
      return sound;
    }
  }
  return fail(Errc::busy, "the pool's members kept changing it while it was being checked");
}

}  // namespace pinyard::pool
