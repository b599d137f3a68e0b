#include "daemon/inline_plugins.hpp"

#include <fmt/core.h>

#include "daemon/attempt.hpp"
#include "host/loader.hpp"
#include "host/stack.hpp"

namespace tracewire::daemon {
namespace {

thread_local host::Call* current = nullptr;

class InlineCall final : public host::Call {
public:
  InlineCall(const host::Function& function, daemon::Call& call)
      : function_(function), call_(call) {}

  [[nodiscard]] const host::Function& function() const override { return function_; }
  void finish(const tw_value& result) override {
    if (ended_) return;
    attempt(*this, [&] {
      function_.signature.check_result(result);
      const wire::Encoding how{call_.core.settings.limits, call_.options.plain};
      call_.reply(wire::encode_result(result, how).bytes());
      ended_ = true;
    });
  }
  void fail(const tw_value& error) override {
    if (!std::exchange(ended_, true)) call_.fail(wire::encode_error(error).bytes());
  }
  using host::Call::fail;
  void emit(const tw_value& /*item*/) override {}  // Streams are refused when they are loaded.
  [[nodiscard]] bool ended() const override { return ended_; }
  [[nodiscard]] bool stop_requested() const override { return false; }

private:
  const host::Function& function_;
  daemon::Call& call_;
  bool ended_ = false;
};

}  // namespace

void InlinePlugins::load(const std::string& path) {
  host::load_plugin(path, *this, table_);
  for (const Value& function : table_.describe())
    if (function["stream"].is_true())
      throw wire::Failure(wire::own_error(
          "LoadError", fmt::format("{}: {} is a stream, which would block the daemon; use --plugin",
                                   path, function["name"].text())));
}

void InlinePlugins::run(const host::Function& function, const CallPtr& call) {
  const auto running = std::make_shared<InlineCall>(function, *call);
  wire::Document document;
  const auto arguments = bind_arguments(*running, call->body, {core_.settings.limits}, document);
  if (!arguments) return;
  current = running.get();
  host::run_marked(function, [&] { function.start(running, *arguments); });
  current = nullptr;
}

void InlinePlugins::call(host::Call* /*parent*/, std::string_view name, const tw_value& /*args*/,
                         const tw_value& /*kwargs*/, const host::Reply& reply) {
  const Value error = wire::own_error(
      "Unreachable",
      fmt::format("{}: an inline plugin cannot wait for a call; load it with --plugin", name));
  wire::Arena arena;
  const tw_value view = detail::to_view(error, arena);
  reply(&view, nullptr);
}

std::function<void()> InlinePlugins::call_async(host::Call* parent, std::string_view name,
                                                const tw_value& args, const tw_value& kwargs,
                                                host::Reply reply) {
  call(parent, name, args, kwargs, reply);
  return [] {};
}

host::Call* InlinePlugins::running() const { return current; }

}  // namespace tracewire::daemon
