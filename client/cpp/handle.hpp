// client/cpp/handle.hpp: what a Board is inside the library, and how the library answers it.
//
// Error frames leave the library as replies, so that the program's own copy of the headers chooses
// and makes the exception.
#pragma once

#include "client/cpp/exchange.hpp"
#include "client/cpp/instruments.hpp"
#include "wire/error.hpp"

namespace tracewire::sdk {

// Ends the session once nothing uses it: waits for its submitted calls, has its instruments exit,
// and closes.
struct Owner {
  explicit Owner(std::shared_ptr<Session> session) : session(std::move(session)) {}
  Owner(const Owner&) = delete;
  ~Owner();

  const std::shared_ptr<Session> session;
  Instruments instruments;
  std::mutex lease_mutex;
  std::weak_ptr<Lease> lease;  // Reservations inside one another share it.
};

struct Handle {
  std::shared_ptr<Owner> owner;
  Settings settings;

  [[nodiscard]] const std::shared_ptr<Session>& session() const { return owner->session; }
  // Runs the hooks that come before a call. Null if there are none.
  [[nodiscard]] std::shared_ptr<Observation> observe(std::string_view name,
                                                     const detail::Packed& arguments) const {
    if (settings.own || !owner->instruments.any()) return nullptr;
    return owner->instruments.begin(session(), settings, name, arguments);
  }
};

// Handles are shared between threads, so a change makes a new one.
Settings& edit(std::shared_ptr<const Handle>& handle);

// Throws std::invalid_argument for a time that is negative or no number.
void check_seconds(std::string_view name, double seconds);

template <class Work>
void replying(tw_reply reply, const Work& work) {
  try {
    work();
  } catch (const wire::Failure& failure) {
    reply_error(failure.error(), reply);
  }
}

// Replies with nil, unless `work` fails.
template <class Work>
void confirming(tw_reply reply, const Work& work) {
  replying(reply, [&] {
    work();
    reply_value({}, reply);
  });
}

}  // namespace tracewire::sdk
