// client/cpp/inbox.hpp: what has come for one call and waits for its thread, in order and bounded.
#pragma once

#include <tracewire/error.hpp>

#include "wire/endpoint.hpp"

#include <algorithm>
#include <list>
#include <optional>
#include <string>
#include <variant>

namespace tracewire::sdk {

struct Printed {
  int fd;
  std::string bytes;
};
// Items, callbacks and output, and last the call's answer or the loss of its link.
using Delivery = std::variant<wire::Incoming, Printed, wire::Answer, TransportError>;
using Ending = std::variant<wire::Answer, TransportError>;

class Inbox {
public:
  // Throws a TransportError, since a daemon that keeps to the protocol stays far below the bounds.
  void add(wire::Incoming request, const wire::Limits& limits) {
    if (requests_ >= max_requests || request_bytes_ > limits.max_body_bytes)
      throw TransportError("the server sends more items or callbacks than can wait to be taken");
    ++requests_;
    request_bytes_ += request.arguments.size();
    waiting_.emplace_back(std::move(request));
  }

  // Output has no backpressure, so what does not fit is dropped, and says so.
  void add(const wire::Output& output) {
    const bool was_full = std::exchange(full_, output_bytes_ > max_output_bytes);
    if (full_ && was_full) return;
    Printed printed = full_ ? Printed{2, "[output is left out: 64 MiB were waiting to be taken]\n"}
                            : Printed{output.fd, std::string(output.bytes)};
    output_bytes_ += sizeof(Delivery) + printed.bytes.size();
    waiting_.emplace_back(std::move(printed));
  }

  void add_last(Ending ending) { last_ = std::move(ending); }

  [[nodiscard]] bool empty() const { return waiting_.empty() && !last_; }
  Delivery take() {
    if (!waiting_.empty() || !last_) return take(waiting_.begin());
    auto* const answer = std::get_if<wire::Answer>(&*last_);
    Delivery ending = answer ? Delivery(std::move(*answer)) : std::get<TransportError>(*last_);
    last_.reset();
    return ending;
  }
  // Out of turn.
  std::optional<Delivery> take_callback() {
    const auto found = std::find_if(waiting_.begin(), waiting_.end(), [](const Delivery& one) {
      const auto* request = std::get_if<wire::Incoming>(&one);
      return request && request->name == "tw.callback";
    });
    if (found == waiting_.end()) return std::nullopt;
    return take(found);
  }

private:
  static constexpr std::size_t max_requests = 65536;
  static constexpr std::size_t max_output_bytes = std::size_t{64} << 20U;

  Delivery take(std::list<Delivery>::iterator place) {
    if (const auto* printed = std::get_if<Printed>(&*place))
      output_bytes_ -= sizeof(Delivery) + printed->bytes.size();
    if (const auto* request = std::get_if<wire::Incoming>(&*place)) {
      --requests_;
      request_bytes_ -= request->arguments.size();
    }
    Delivery delivery = std::move(*place);
    waiting_.erase(place);
    return delivery;
  }

  std::list<Delivery> waiting_;
  std::optional<Ending> last_;  // Most calls get nothing else, and so allocate nothing.
  std::size_t requests_ = 0;
  std::uint64_t request_bytes_ = 0;
  std::size_t output_bytes_ = 0;
  bool full_ = false;
};

}  // namespace tracewire::sdk
