// client/cpp/instruments.hpp: a board's instruments, and the order in which their hooks run.
//
// Any thread. No hook of an instrument runs after its exit(), so the program may then destroy it.
// Instruments see neither the calls that a hook makes nor the daemon's own functions.
#pragma once

#include <tracewire/detail/hooked.hpp>

#include "client/cpp/exchange.hpp"
#include "wire/error.hpp"

#include <atomic>

namespace tracewire::sdk {

// A call that has ended.
struct Record {
  std::string_view name;
  Time start;
  double seconds;
  const Value& error;  // Nil if it went well.
  const Value& span;   // The board's, if it sent one.
};

// One of the library's own instruments, which need no copy of the arguments.
class Recorder : public detail::Hooked {
public:
  [[nodiscard]] virtual bool traces() const = 0;
  virtual void record(const Record& record) = 0;

  [[nodiscard]] bool has(detail::Hook hook) const final {
    return hook == detail::Hook::after || hook == detail::Hook::failed;
  }
  [[nodiscard]] bool borrowed() const final { return false; }

private:
  void run(detail::Hook, const tw_value&, std::shared_ptr<void>&, const tw_value&, tw_reply) final {
  }
};

struct Member;
using Members = std::vector<std::shared_ptr<Member>>;

// One call, from its first hook to its last. One thread at a time. Of the three ways to end it,
// only the first that is taken counts.
class Observation {
public:
  Observation(Members members, std::string_view name, const detail::Packed& arguments);

  // Throw a wire::Failure if the call is not to run.
  void vote();
  void before();

  // The hooks' error, or nil.
  [[nodiscard]] Value after(const tw_value& result);
  // Attaches the hooks' errors to the call's own.
  void failed(Value& error);
  [[nodiscard]] TransportError lost(const TransportError& loss);

  // Where the board's span is to go. Null if no instrument wants it.
  std::shared_ptr<Value> span;

private:
  bool run(std::size_t index, detail::Hook hook, const tw_value& outcome);
  Value conclude(detail::Hook hook, const tw_value& outcome, const Value& error);

  Members members_;
  std::vector<std::shared_ptr<void>> kept_;
  std::string name_;
  Value call_;
  detail::Arena arena_;
  tw_value view_{};
  std::size_t begun_ = 0;  // How many of the members are owed an after() or a failed().
  Time start_ = Clock::now();
};

inline std::shared_ptr<Value> span_of(const std::shared_ptr<Observation>& observation) {
  return observation ? observation->span : nullptr;
}

// Whatever `work` throws ends the observation, if there is one, on its way.
template <class Work>
void failing(const std::shared_ptr<Observation>& observation, const Work& work) {
  if (!observation) return work();
  try {
    work();
  } catch (const wire::Failure& failure) {
    Value error = failure.error();
    observation->failed(error);
    throw wire::Failure(std::move(error));
  } catch (const TransportError& loss) {
    throw observation->lost(loss);
  } catch (...) {
    Value error = detail::frame_of_current();
    const std::size_t notes = error["notes"].items().size();
    observation->failed(error);
    if (error["notes"].items().size() > notes) throw wire::Failure(std::move(error));
    throw;
  }
}

class Instruments {
public:
  [[nodiscard]] bool any() const { return any_.load(std::memory_order_relaxed); }
  // Takes the vote and runs each before(). Null if no instrument is to see this call.
  std::shared_ptr<Observation> begin(const std::shared_ptr<Session>& session,
                                     const Settings& settings, std::string_view name,
                                     const detail::Packed& arguments);

  // These three throw the error of a hook as a wire::Failure. A scope adds to the set, and takes
  // off what it added, or what replaced that while it was the innermost.
  std::uint64_t open_scope(const detail::HookedList& added);
  void close_scope(std::uint64_t scope);
  void replace(const detail::HookedList& all);

  // For the board's end, when a borrowed instrument may be gone: none of their hooks runs again.
  void forget_borrowed();
  // A module's functions, which shadow a service's.
  void describe_module(const std::shared_ptr<Link>& link, const Value& functions);

private:
  class Change;
  // Whether each function that is known on one link is marked `required`.
  struct Marks {
    std::weak_ptr<Link> link;
    std::map<std::string, bool, std::less<>> required;

    void add(const std::shared_ptr<Link>& from, const Value& functions);
    [[nodiscard]] std::optional<bool> find(const std::shared_ptr<Link>& on,
                                           std::string_view name) const;
  };

  void enter(const detail::HookedList& added, std::uint64_t scope);
  Value exit(std::optional<std::uint64_t> scope);
  bool required(const std::shared_ptr<Session>& session, Settings settings, std::string_view name);

  std::atomic<bool> any_ = false;
  std::mutex mutex_;  // Held through a change, so that no call slips between two sets.
  Members members_;
  std::vector<std::uint64_t> scopes_;
  std::uint64_t last_scope_ = 0;

  std::mutex marks_mutex_;
  Marks module_marks_;
  Marks service_marks_;
};

}  // namespace tracewire::sdk
