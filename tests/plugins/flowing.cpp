// Streams, callbacks, nested calls, and ways to hang and to die. The tests find lines by their
// text.
#undef NDEBUG
#include <tracewire/plugin.hpp>

#include <atomic>
#include <cassert>
#include <chrono>
#include <future>
#include <thread>

namespace {

using tracewire::Value;
using tracewire::Writer;

std::atomic<int> written = 0;
std::atomic<int> unwound = 0;
std::function<int(int)> kept_callback;
std::optional<tracewire::StopToken> kept_token;

struct CountsUnwinding {
  ~CountsUnwinding() { ++unwound; }
};

void endless(Writer<int>& out) {
  const CountsUnwinding counted;
  for (written = 0;; ++written) out.write(written);
}

void count_to(int end, bool fail, Writer<int>& out) {
  for (int i = 0; i < end; ++i) out.write(i);
  if (fail) throw std::out_of_range("the counter ran out");
}

void wait_for_stop(const tracewire::StopToken& stop) {
  const CountsUnwinding counted;
  while (!stop.stop_requested()) std::this_thread::sleep_for(std::chrono::milliseconds(5));
}

Value relay(const std::string& name, const Value& argument) {
  return tracewire::call(name, argument);
}

Value recover(const std::string& name) {
  try {
    return tracewire::call(name);
  } catch (const tracewire::RemoteError& error) {
    std::throw_with_nested(std::runtime_error("gave up after a " + error.kind()));
  }
}

// Sanitizers would report these faults before they happen.
// NOLINTBEGIN(clang-analyzer-*)
__attribute__((no_sanitize("address", "undefined"))) void write_to(std::uintptr_t address) {
  *reinterpret_cast<volatile int*>(address) = 1;
}

__attribute__((no_sanitize("address", "undefined"))) void call_null() {
  void (*volatile const nowhere)() = nullptr;
  nowhere();
}
// NOLINTEND(clang-analyzer-*)

__attribute__((no_sanitize("address", "undefined"))) int recurse(int depth) {
  if (depth < 0) return 0;
  return recurse(depth + 1) + 1;
}

void check_positive(int number) { assert(number > 0); }

void give_up() { throw std::runtime_error("nobody catches this"); }

void unwind() {
  const CountsUnwinding counted;
  give_up();
}

}  // namespace

TRACEWIRE_PLUGIN(flowing, m) {
  m.def("endless", endless);
  m.def("count_to", count_to, "end", tracewire::Param("fail", false));
  m.def("polite", [](Writer<int>& out) {
    while (out.try_write(1)) continue;
    ++unwound;
  });
  m.def("relay_each", [](const std::string& name, Writer<Value>& out) {
    for (int i = 0; i < 3; ++i) out.write(tracewire::call(name, i));
  });
  m.def("stalled_stream", [](Writer<int>& out, const tracewire::StopToken& stop) {
    out.write(1);
    wait_for_stop(stop);
  });
  m.def("written", [] { return written.load(); });
  m.def("unwound", [] { return unwound.load(); });

  m.def("wait_for_stop", wait_for_stop);
  m.def("keep_token", [](tracewire::StopToken stop) { kept_token = std::move(stop); });
  m.def("kept_token_stopped", [] { return kept_token->stop_requested(); });

  m.def("apply",
        [](const std::function<int(int)>& callback, int number) { return callback(number); });
  m.def("keep_callback",
        [](std::function<int(int)> callback) { kept_callback = std::move(callback); });
  m.def("use_kept_callback", [] { return kept_callback(1); });
  m.def("lend_callback", [](const std::string& name) {
    const auto refuse = [](int) -> int { throw std::domain_error("refused by the callback"); };
    return tracewire::call(name, refuse);
  });

  m.def("relay", relay);
  m.def("recover", recover);
  m.def("double_by_name", [](int number) {
    return tracewire::call<int>("mixed.double", tracewire::kw("number", number));
  });
  m.def("relay_int", [](const std::string& name) { return tracewire::call<int>(name); });
  m.def("relay_from_thread", [](const std::string& name, const Value& argument) {
    return std::async(std::launch::async, relay, name, argument).get();
  });

  m.def("write_to", write_to);
  m.def("call_null", call_null);
  m.def("overflow", [] { return recurse(0); });
  m.def("overflow_on_thread", [] { std::thread(recurse, 0).join(); });
  m.def("check_positive", check_positive);
  m.def("terminate", [] { std::thread(give_up).join(); });
  m.def("break_promise", []() noexcept { unwind(); });
  m.def("dying_stream", [](Writer<int>&) { write_to(8); });
}
