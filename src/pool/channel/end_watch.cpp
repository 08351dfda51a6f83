#include "pool/channel/end_watch.hpp"

#include <bit>

#include "pool/channel/channel.hpp"

namespace pinyard::pool {

EndWatch::EndWatch(const Membership& membership, const Ring& ring,
                   const ReceiverOptions& options) noexcept
    : membership_(membership),
      ring_(ring),
      awaited_(options.keep_open || options.senders == 0 ? UINT64_MAX : options.senders) {}

// In this order: a sender sets its bit, is counted, pushes, and goes.
bool EndWatch::has_ended(Probe probe) noexcept {
  const std::uint32_t opened = ring_.channel().senders_opened.load();
  if (opened < awaited_) return false;
  if (opened != ended_at_) {
    if (still_sends(probe) || find_live_sender()) return false;
    ended_at_ = opened;
  }
  return ring_.empty();
}

// The loads of the senders' bits are ordered after EventCount::prepare_wait(), as the notice of a
// sender that closes is after its write.
bool EndWatch::still_sends(Probe probe) noexcept {
  return sender_ != nobody && has_member(ring_.channel().senders, sender_) &&
         membership_.metadata.all_members()[sender_].serial.get() == sender_serial_ &&
         (probe == Probe::no || !next_probe_.passed() || lives(sender_, sender_serial_));
}

bool EndWatch::find_live_sender() noexcept {
  const auto& words = ring_.channel().senders;
  for (MemberId word = 0; word < words.size(); ++word) {
    for (std::uint64_t bits = words[word].load(); bits != 0; bits &= bits - 1) {
      sender_ = word * 64 + static_cast<MemberId>(std::countr_zero(bits));
      sender_serial_ = membership_.metadata.all_members()[sender_].serial.get();
      if (lives(sender_, sender_serial_)) return true;
    }
  }
  sender_ = nobody;
  return false;
}

bool EndWatch::lives(MemberId id, Serial serial) noexcept {
  if (known_dead_[id] == serial) return false;
  next_probe_ = Deadline{probe_interval(membership_.metadata)};
  if (membership_.is_alive(serial)) return true;
  known_dead_[id] = serial;
  next_probe_ = Deadline{{}};
  return false;
}

}  // namespace pinyard::pool
