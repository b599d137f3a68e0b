// client/cpp/exchange.hpp: one call, as its own thread sees it.
//
// Encodes and decodes its values, runs its callbacks and prints its output, all outside the
// session's lock. An error that arises on this side is thrown as a wire::Failure.
#pragma once

#include <tracewire/keyword.hpp>

#include "client/cpp/frames.hpp"
#include "client/cpp/session.hpp"

#include <array>
#include <functional>
#include <limits>
#include <map>

namespace tracewire::sdk {

// The open calls of one Canceller. Any thread.
class Cancellation : public std::enable_shared_from_this<Cancellation> {
public:
  void cancel();
  [[nodiscard]] bool cancelled();
  // For a call that has been sent; it is watched for as long as it lives.
  void watch(const std::shared_ptr<Session>& session, const std::shared_ptr<Call>& call);

private:
  std::mutex mutex_;
  bool cancelled_ = false;
  std::map<const void*, std::pair<std::weak_ptr<Session>, std::weak_ptr<Call>>> watched_;
};

using OutputSink = std::function<void(int fd, std::string_view bytes)>;

struct Settings {
  double timeout = std::numeric_limits<double>::infinity();
  bool output = false;
  bool own = false;                          // See Board::own().
  std::shared_ptr<const OutputSink> sink{};  // Null: this process's own standard streams.
  std::shared_ptr<Cancellation> cancellation{};
  // For a module's calls, which cannot go on any other link than the one it was loaded on.
  std::optional<std::weak_ptr<Link>> home{};
};

struct Request {
  std::string_view name;
  const detail::Packed& arguments;
  bool stream = false;
  bool patient = false;   // It waits for room among the calls in flight, as a submitted one does.
  bool blocking = false;  // Its thread waits for its end, so the arguments stay as they are.
  std::string time{};     // The encoded settings of a timed call.
  std::shared_ptr<Value> span{};
  // Set for a submitted call; see Job.
  Slot* target = nullptr;
  std::string site{};
  bool ends_here = false;
  // If set, a call that is submitted, or has no callbacks and no output, is left to the pump.
  std::function<void(Call&, Delivery)> on_end{};
  bool bare = false;  // See Call.
};

// Shows a handler's output on this process's standard streams, with control characters escaped.
class Printer {
public:
  Printer() = default;
  Printer(Printer&& other) noexcept : unfinished_(std::exchange(other.unfinished_, {})) {}
  ~Printer();
  void print(int fd, std::string_view bytes);

private:
  std::array<std::string, 2> unfinished_;  // The start of a character that a message's end split.
};

// To destroy it before its call has ended is to cancel the call.
class Exchange {
public:
  // Encodes the arguments and sends the request.
  Exchange(std::shared_ptr<Session> session, const Settings& settings, Request request);
  Exchange(Exchange&&) = default;
  ~Exchange();

  [[nodiscard]] bool left_to_pump() const { return !call_; }
  [[nodiscard]] const std::shared_ptr<Link>& link() const { return call_->link; }
  // Waits for the result, or for a stream's next item, and replies with it. False at a stream's
  // end.
  bool next(tw_reply reply);

private:
  void run_callback(Call& owner, wire::Incoming request);
  void take_item(wire::Incoming request, tw_reply reply);

  std::shared_ptr<Session> session_;
  std::shared_ptr<Call> call_;
  std::shared_ptr<const OutputSink> sink_;
  Printer printer_;
  bool concluded_ = false;
};

// Replies with the answer that `ending` brings, or throws its TransportError.
void conclude(Session& session, const Call& call, Delivery ending, tw_reply reply);

// The session's link, for a call of this name.
std::shared_ptr<Link> link_for(Session& session, std::string_view name, Time deadline);
// One of the SDK's own calls, whose error is thrown. `link` is set to the one that it went on.
Value ask(const std::shared_ptr<Session>& session, const Settings& settings, std::string_view name,
          const Value::List& args, std::shared_ptr<Link>* link = nullptr);

}  // namespace tracewire::sdk
