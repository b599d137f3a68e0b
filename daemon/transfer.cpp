#include "daemon/transfer.hpp"

#include <algorithm>

#include "daemon/peer.hpp"

namespace tracewire::daemon {

Transfer::Transfer(Call& call, wire::Side side, std::uint64_t size, End source, End sink, Done done)
    : call_(call), side_(side), size_(size), source_(source), sink_(sink), done_(std::move(done)) {
  if (sink_.peer) {
    window_ = std::clamp<std::uint64_t>(sink_.peer->link.capacity(), Pace::least_window,
                                        Pace::most_window);
    call.core.pace.begin_body(call.core.tally.calls());
    return;
  }
  memory_ = wire::body_buffer(static_cast<std::size_t>(size));
  granted_ = size;
  source_.peer->link.send(wire::Credit{side_, source_.id, size});
}

Transfer::Transfer(Call& call, wire::Side side, Rope source, End sink, Done done)
    : call_(call),
      side_(side),
      size_(source.size()),
      sink_(sink),
      done_(std::move(done)),
      rope_(std::move(source)) {}

void Transfer::take(std::string_view chunk) {
  if (!source_.peer || chunk.size() > granted_ - passed_)
    throw wire::Failure(wire::own_error("ProtocolError", "a chunk came without credit for it"));
  if (chunk.empty()) return;
  note_arrival();
  pass(chunk);
  complete() ? std::exchange(done_, {})(std::move(memory_)) : pump();
}

bool Transfer::takes_piped(std::size_t bytes) const {
  return source_.peer && sink_.peer && bytes <= granted_ - passed_ &&
         sink_.peer->link.takes_piped();
}

void Transfer::take(Pipe& chunk) {
  note_arrival();
  passed_ += chunk.size();
  sink_.peer->link.send(side_, sink_.id, chunk);
  complete() ? std::exchange(done_, {})({}) : pump();
}

void Transfer::allow(std::uint64_t bytes) {
  allowed_ = std::min(allowed_ + bytes, size_);
  pump();
}

void Transfer::pass(std::string_view chunk) {
  if (sink_.peer) {
    sink_.peer->link.send(wire::Chunk{side_, sink_.id, chunk});
  } else {
    chunk.copy(memory_.data() + passed_, chunk.size());
  }
  passed_ += chunk.size();
}

bool Transfer::sink_has_room() {
  // What comes for more credit should fit into the socket, or it would have to be copied.
  Link& link = sink_.peer->link;
  if (link.backlog() < wire::chunk_bytes && !(source_.peer && link.congested())) return true;
  if (!std::exchange(stalled_, true))
    sink_.peer->when_drained([weak = call_.weak_from_this(), side = side_] {
      const CallPtr call = weak.lock();
      Transfer* const transfer = call ? call->transfer(side) : nullptr;
      if (!transfer) return;
      transfer->stalled_ = false;
      transfer->pump();
    });
  return false;
}

void Transfer::grant() {
  const Clock::time_point now = Clock::now();
  const bool crowded = paced_ && call_.core.pace.crowded(call_.core.tally.calls(), now);
  const std::uint64_t window =
      crowded ? std::min(window_, Pace::short_step(source_.peer->round_trip)) : window_;
  const std::uint64_t until = std::min(allowed_, passed_ + window);
  // Each bit of credit costs a message and a wake-up.
  const bool worth =
      window < window_ ? granted_ == passed_ : until == allowed_ || until >= granted_ + window / 2;
  if (until > granted_ && worth && sink_has_room()) {
    source_.peer->link.send(wire::Credit{side_, source_.id, until - granted_});
    if (std::exchange(granted_, until) == passed_) asked_at_ = now;
    step_timer_.stop();
  }
  // The source may be waiting until it has credit for a whole chunk of its own size.
  if (window < window_ && granted_ > passed_ && !step_timer_.running())
    step_timer_.start(call_.core.loop, Pace::longest_step, [this] {
      paced_ = false;
      pump();
    });
}

void Transfer::note_arrival() {
  if (const auto asked_at = std::exchange(asked_at_, {}))
    source_.peer->round_trip = std::min(source_.peer->round_trip, Clock::now() - *asked_at);
}

void Transfer::pump() {
  if (!sink_.peer || complete()) return;
  if (source_.peer) return grant();
  while (passed_ < allowed_ && sink_has_room()) {
    const auto count = std::min<std::uint64_t>(allowed_ - passed_, wire::chunk_bytes);
    pass(rope_.take(static_cast<std::size_t>(count)));
  }
  if (complete()) std::exchange(done_, {})({});
}

}  // namespace tracewire::daemon
