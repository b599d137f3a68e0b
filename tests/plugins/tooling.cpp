// Callers, objects, changed arguments, timing and instruments. The tests find lines by their text.
#include <tracewire/plugin.hpp>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <future>
#include <thread>

namespace tooling {

using tracewire::CallInfo;
using tracewire::Value;

std::vector<std::string> events;
std::atomic<int> runs = 0;
std::atomic<int> living = 0;

struct Counter {
  explicit Counter(int start) : count(start) { ++living; }
  Counter(const Counter&) = delete;
  ~Counter() { --living; }
  int count;
};
struct Other {};

// A keyword argument such as `first="before"` tells the instrument of that name where to throw.
struct Recorder {
  explicit Recorder(std::string name) : name(std::move(name)) {}

  void enter() const { std::fprintf(stderr, "%s enters\n", name.c_str()); }
  void exit() const { std::fprintf(stderr, "%s exits\n", name.c_str()); }
  bool should_run(const CallInfo& call) const {
    note(call, "should_run", "");
    return call.kwargs[name].text() != "veto";
  }
  void before(const CallInfo& call) const { note(call, "before", call.args[0].text()); }
  void after(const CallInfo& call, const Value& result) const {
    note(call, "after", result.text());
  }
  void failed(const CallInfo& call, const tracewire::RemoteError& error) const {
    note(call, "failed", error.kind());
  }

  void note(const CallInfo& call, const std::string& hook, const std::string& what) const {
    if (call.name == "tooling.events") return;
    events.push_back(name + " " + hook + " " + call.name + (what.empty() ? "" : " " + what));
    if (call.kwargs[name].text() == hook) throw std::runtime_error(name + " broke");
  }

  std::string name;
};

struct Stubborn final {
  static void enter() { throw std::runtime_error("no probe is attached"); }
};

// Its own call is not put to it.
struct Asking {
  static bool should_run(const CallInfo& call) {
    return tracewire::call<std::string>("tooling.echo", call.name) != "tooling.nothing";
  }
};

std::string echo(const std::string& text, const tracewire::Keywords<std::string>& /*orders*/) {
  if (text == "throw") throw std::out_of_range("the handler's own");
  return text;
}

void define_callers(tracewire::Plugin& m) {
  m.def("who", [] {
    const auto caller = std::async(std::launch::async, tracewire::caller).get();
    return std::tuple(caller.id, caller.name, caller.role, caller.address, caller.uid);
  });
  m.def("at_leaving", [](const std::string& text) {
    tracewire::caller().on_disconnect([text] {
      if (text == "throw") throw std::runtime_error("the motor is stuck");
      if (text == "again")
        tracewire::caller().on_disconnect([] { std::fputs("cleaned up late\n", stderr); });
      std::fprintf(stderr, "cleaned up %s\n", text.c_str());
    });
  });
  m.def("relay", [](const std::string& name, const tracewire::Variadic<>& args) {
    return args.empty()       ? tracewire::call(name)
           : args.size() == 1 ? tracewire::call(name, args[0])
                              : tracewire::call(name, args[0], args[1]);
  });
  m.def("many", [](int count) {
    for (int i = 0; i < count; ++i) tracewire::call<void>("tooling.nothing");
  });
}

void define_refs(tracewire::Plugin& m) {
  m.def("counter", [](int start) { return std::make_shared<Counter>(start); });
  m.def("constant", [] { return std::make_shared<const Counter>(7); });
  m.def("other", [] { return std::make_shared<Other>(); });
  m.def("half_sendable", [] { return std::pair(std::make_shared<Counter>(0), "\xff"); });
  m.def("bump", [](const std::shared_ptr<Counter>& counter) { return ++counter->count; });
  m.def("total", [](const std::vector<std::shared_ptr<const Counter>>& counters) {
    int total = 0;
    for (const auto& counter : counters) total += counter->count;
    return total;
  });
  m.def("living", [] { return living.load(); });
  m.def("append", [](const tracewire::StopToken&, int item, std::vector<int>& list) {
    list.push_back(item);
  });
  m.def("grow", [](std::map<std::string, std::vector<int>>& lists, tracewire::Keywords<int>& more) {
    lists.erase("doomed");
    for (auto& [name, list] : lists) list.push_back(0);
    for (auto& [name, number] : more) ++number;
    return lists.size();
  });
  m.def("fill", [](const tracewire::TensorView<float>& tensor, float with) {
    std::fill_n(tensor.data(), tensor.size(), with);
  });
}

void define_timed(tracewire::Plugin& m) {
  m.def("nothing", [] {});
  m.def("runs", [] { return runs.exchange(0); });
  m.def("counted", [](std::string text, int fail_at) {
    if (std::string(std::move(text)) != "whole") throw std::logic_error("it was moved away");
    if (++runs == fail_at) throw std::out_of_range("worn out");
  });
  const auto nap = [](int milliseconds) {
    std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds));
  };
  m.def("nap", nap);
  m.def("deep_nap", nap).interruptible(false);
  m.def("trap", [] { __builtin_trap(); });
  m.def("two", [](tracewire::Writer<int>& out) {
    out.write(1);
    out.write(2);
  });
}

}  // namespace tooling

TRACEWIRE_PLUGIN(tooling, m) {
  using namespace tooling;
  define_callers(m);
  define_refs(m);
  define_timed(m);
  m.def("echo", echo);
  m.def("vital", echo).required();
  m.def("events", [] { return std::exchange(events, {}); });
  m.instrument<Recorder>("First", "first");
  m.instrument<Recorder>("Second", "second");
  m.instrument<Stubborn>("Stubborn");
  m.instrument<Asking>("Asking");
}
