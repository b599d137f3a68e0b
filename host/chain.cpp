#include "host/chain.hpp"

#include <fmt/core.h>

#include "host/refusals.hpp"

#include <tracewire/detail/render.hpp>

#include <chrono>
#include <cstdio>
#include <utility>

namespace tracewire::host {
namespace {

thread_local bool running_a_hook = false;
std::atomic<std::uint64_t> last_observed = 0;

// Leaves what `body` throws in `error`: as the error itself if that is nil, else as a note.
template <class Body>
void run_hook(const Instrument& instrument, std::string_view hook, Value& error, const Body& body) {
  const bool outer = std::exchange(running_a_hook, true);
  Value raised;
  try {
    body();
  } catch (const wire::Failure& failure) {
    raised = failure.error();
  } catch (const std::bad_alloc&) {
    raised = wire::own_error("LimitExceeded", "no memory is left");
  }
  running_a_hook = outer;
  if (raised.is_nil()) return;
  raised = with_note(std::move(raised),
                     fmt::format("in the instrument {}, hook {}", instrument.name, hook));
  error = error.is_nil() ? std::move(raised)
                         : with_note(std::move(error),
                                     "An instrument also failed:\n" + detail::render_error(raised));
}

class CallLog final : public Instrument {
public:
  explicit CallLog(Caller::Post post) : Instrument("CallLog"), post_(std::move(post)) {}

  void before(Observed& call) override {
    const std::scoped_lock lock(mutex_);
    began_[call.id] = std::chrono::steady_clock::now();
  }
  void after(Observed& call, const tw_value& /*result*/) override { write(call, "ok"); }
  void failed(Observed& call, const tw_value& error) override {
    const auto text = [&error](std::string_view key) {
      const tw_value* found = detail::find(error, key);
      return found && found->kind == TW_STRING ? detail::text_of(*found) : "?";
    };
    write(call, fmt::format("{} (error {})", text("kind"), text("id")));
  }
  void exit() override {
    const std::scoped_lock lock(mutex_);
    began_.clear();
  }

private:
  // Between calls, since what is printed during one may go to its caller.
  void write(const Observed& call, std::string_view outcome) {
    std::unique_lock lock(mutex_);
    const auto began = began_.extract(call.id);
    lock.unlock();
    if (!began) return;
    const std::chrono::duration<double, std::milli> took =
        std::chrono::steady_clock::now() - began.mapped();
    std::string who;
    if (const auto caller = call.call->caller()) {
      for (const std::string_view key : {"name", "address"})
        if (const std::string& text = caller->description[key].text(); !text.empty())
          who += (key == "name" ? " by " : " from ") + text;
    }
    const std::string line =
        fmt::format("call {}{}: {} in {:.3f} ms", call.call->function().traits.name, who, outcome,
                    took.count());
    post_([text = detail::printable(line, false) + "\n"] { std::fputs(text.c_str(), stderr); });
  }

  const Caller::Post post_;
  std::mutex mutex_;
  std::map<std::uint64_t, std::chrono::steady_clock::time_point> began_;
};

}  // namespace

bool Chain::in_hook() { return running_a_hook; }

void Chain::enter() {
  if (period_ != 0 || all_.empty()) return;
  for (std::size_t i = 0; i < all_.size(); ++i) {
    Value error;
    run_hook(*all_[i], "enter", error, [&] { all_[i]->enter(); });
    if (error.is_nil()) continue;
    exit_first(i, error);
    throw wire::Failure(std::move(error));
  }
  period_ = ++periods_;
}

void Chain::exit() {
  if (period_.exchange(0) == 0) return;
  Value error;
  exit_first(all_.size(), error);
  if (!error.is_nil()) throw wire::Failure(std::move(error));
}

void Chain::exit_first(std::size_t count, Value& error) {
  for (std::size_t i = 0; i < count; ++i)
    run_hook(*all_[i], "exit", error, [&] { all_[i]->exit(); });
}

Chain::Watch::Watch(const Chain& chain, std::shared_ptr<Call> call, const tw_value& args,
                    const tw_value& kwargs)
    : chain_(chain),
      period_(chain.period_),
      observed_{std::move(call), ++last_observed, args, kwargs} {}

Value Chain::Watch::vote() {
  Value error;
  Value::List vetoes;
  std::string names;
  for (const auto& instrument : chain_.all_) {
    run_hook(*instrument, "should_run", error, [&] {
      if (instrument->should_run(observed_)) return;
      names += (vetoes.empty() ? "" : ", ") + instrument->name;
      vetoes.emplace_back(instrument->name);
    });
    if (!error.is_nil()) return error;
  }
  if (vetoes.empty()) return {};
  return wire::own_error(
      "Skipped", fmt::format("{}: vetoed by {}", observed_.call->function().traits.name, names),
      {{"vetoed_by", std::move(vetoes)}});
}

Value Chain::Watch::begin() {
  if (period_ == 0) return {};
  Value error = observed_.call->function().traits.required ? Value() : vote();
  if (!error.is_nil()) return error;
  for (const auto& instrument : chain_.all_) {
    run_hook(*instrument, "before", error, [&] { instrument->before(observed_); });
    if (!error.is_nil()) {
      detail::Arena arena;
      return failed(detail::to_view(error, arena));
    }
    ++begun_;
  }
  return {};
}

Value Chain::Watch::after(const tw_value& result) {
  Value error;
  for (std::size_t i = 0; i < begun_ && chain_.period_ == period_; ++i)
    run_hook(*chain_.all_[i], "after", error, [&] { chain_.all_[i]->after(observed_, result); });
  return error;
}

Value Chain::Watch::failed(const tw_value& error) {
  Value whole = detail::to_value(error);
  for (std::size_t i = 0; i < begun_ && chain_.period_ == period_; ++i)
    run_hook(*chain_.all_[i], "failed", whole, [&] { chain_.all_[i]->failed(observed_, error); });
  return whole;
}

std::unique_ptr<Instrument> make_call_log(Caller::Post post) {
  return std::make_unique<CallLog>(std::move(post));
}

}  // namespace tracewire::host
