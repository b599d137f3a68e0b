#include "host/native_function.hpp"

#include <fmt/core.h>

#include "host/hooks.hpp"
#include "host/native_error.hpp"
#include "host/stream_task.hpp"
#include "host/type.hpp"

// Has `call`, or else `loading`.
struct tw_call {
  struct Loading {
    std::string plugin;
    std::vector<std::unique_ptr<tracewire::host::Function>> functions{};
    tracewire::Value error{};
  };

  tracewire::host::Call* call = nullptr;
  tracewire::host::StreamTask* stream = nullptr;
  Loading* loading = nullptr;
};

namespace tracewire::host {
namespace {

Server* the_server = nullptr;  // A process has one.
thread_local Call* running_here = nullptr;

class NativeFunction final : public Function {
public:
  NativeFunction(Traits traits, Signature signature, const tw_function& function)
      : Function(std::move(traits), std::move(signature)),
        self_(function.self),
        run_(function.run) {}

  std::unique_ptr<Task> start(const std::shared_ptr<Call>& call,
                              const Arguments& arguments) const override {
    if (!traits.stream) {
      run({call.get()}, arguments.data());
      return nullptr;
    }
    return std::make_unique<StreamTask>(
        call, [this, call = call.get(),
               kept = std::vector(arguments.begin(), arguments.end())](StreamTask& task) {
          run({call, &task}, kept.data());
        });
  }

private:
  [[gnu::noinline]] void run(tw_call handle, const tw_value* const* arguments) const noexcept {
    Call* const outer = std::exchange(running_here, handle.call);
    {
      const ThrowScope scope(__builtin_frame_address(0));
      run_(self_, &handle, arguments);
    }
    running_here = outer;
    if (!handle.call->ended()) handle.call->finish(detail::nil_view());
  }

  void* self_;
  decltype(tw_function::run) run_;
};

[[noreturn]] void refuse(const std::string& why) {
  throw wire::Failure(wire::own_error("ArgumentError", why));
}

// Defaults never pass the checker in a call, so they do here.
void check_defaults(const std::string& name, const Value& signature) {
  for (const Value& parameter : signature["parameters"].items()) {
    detail::Arena arena;
    const tw_value view = detail::to_view(parameter, arena);
    const tw_value* fallback = detail::find(view, "default");
    if (!fallback) continue;
    const std::string whose =
        fmt::format("{}: the default of {}", name, literal_text(parameter["name"]));
    if (parameter["kind"].text() == "variadic" || parameter["kind"].text() == "keywords")
      refuse(whose + " would never be used");
    const Type::Node type(parameter["type"]);
    if (!type.fits(*fallback)) refuse(whose + type.mismatch(*fallback));
  }
}

std::unique_ptr<Function> make_function(const std::string& plugin, const tw_function& function) {
  if (!function.name || !*function.name || !function.run)
    refuse(plugin + ": a function needs a name and code to run");
  Traits traits{.name = wire::valid_utf8(fmt::format("{}.{}", plugin, function.name)),
                .doc = function.doc ? wire::valid_utf8(function.doc) : "",
                .language = "native",
                .stream = (function.flags & TW_STREAM) != 0,
                .interruptible = (function.flags & TW_UNINTERRUPTIBLE) == 0};
  const Value::Map rest{
      {"name", "args"}, {"type", Value::Map{{"type", "any"}}}, {"kind", "variadic"}};
  Signature signature(traits.name, function.signature
                                       ? detail::to_value(*function.signature)
                                       : Value::Map{{"parameters", Value::List{Value(rest)}}});
  check_defaults(traits.name, signature.description());
  return std::make_unique<NativeFunction>(std::move(traits), std::move(signature), function);
}

Value error_frame(const tw_error* error, const Call* call) {
  return native_error(error ? *error : tw_error{}, the_server->host(),
                      call ? call->function().traits.name : "");
}

// The members of tw_host.

void define(tw_call* call, const tw_function* function) noexcept {
  tw_call::Loading* loading = call->loading;
  if (!loading) {
    call->call->fail(wire::own_error("ArgumentError", "a function can only be defined at load"));
    return;
  }
  if (!loading->error.is_nil()) return;
  try {
    loading->functions.push_back(make_function(loading->plugin, *function));
  } catch (const wire::Failure& failure) {
    loading->error = failure.error();
  } catch (const std::exception& problem) {
    loading->error = wire::own_error("ArgumentError", problem.what());
  }
}

void finish(tw_call* call, const tw_value* result) noexcept {
  if (call->call) call->call->finish(result && !call->stream ? *result : detail::nil_view());
}

void fail(tw_call* call, const tw_error* error) noexcept {
  if (call->call) {
    if (!call->call->ended()) call->call->fail(error_frame(error, call->call));
  } else if (call->loading->error.is_nil()) {
    call->loading->error = error_frame(error, nullptr);
  }
}

int emit(tw_call* call, const tw_value* item) noexcept {
  if (call->stream) return !call->call->ended() && call->stream->write(*item);
  if (call->call) {
    call->call->fail(wire::own_error(
        "ReturnError", call->call->function().traits.name + ": gave an item, but is no stream"));
  }
  return 0;
}

int stop_requested(tw_call* call) noexcept {
  return call->call && (call->call->stop_requested() || (call->stream && call->stream->stopping()));
}

[[gnu::noinline]] void call_function(const char* name, std::size_t name_size, const tw_value* args,
                                     const tw_value* kwargs, tw_reply reply) noexcept {
  // A callback's exception gains the caller's frames when it comes back, so it starts without.
  const ThrowScope callbacks(__builtin_frame_address(0));
  the_server->call(running_here, {name, name_size},
                   args ? *args : detail::items_view(TW_LIST, nullptr, 0),
                   kwargs ? *kwargs : detail::items_view(TW_MAP, nullptr, 0),
                   [&reply, &callbacks](const tw_value* error, const tw_value* result) {
                     const ThrowScope caller(callbacks.outer());
                     reply.done(reply.self, error, result);
                   });
}

void describe(const tw_error* error, tw_reply reply) noexcept {
  detail::Arena arena;
  const Value frame = error_frame(error, running_here);
  const tw_value view = detail::to_view(frame, arena);
  reply.done(reply.self, &view, nullptr);
}

void check(const tw_value* type, const tw_value* value, tw_reply reply) noexcept {
  std::string words;
  try {
    const Type::Node node(detail::to_value(*type));
    if (!node.fits(*value)) words = node.mismatch(*value);
  } catch (const std::invalid_argument& problem) {
    words = fmt::format(": its type makes no sense: {}", problem.what());
  }
  const tw_value view = detail::text_view(words);
  reply.done(reply.self, nullptr, &view);
}

constexpr tw_host host_functions{TW_PLUGIN_ABI,  define,        finish,   fail,  emit,
                                 stop_requested, call_function, describe, check, context_of};

}  // namespace

std::vector<std::unique_ptr<Function>> functions_of(const tw_plugin& plugin, Server& server) {
  if (!the_server) the_server = &server;
  tw_call::Loading loading{plugin.name};
  tw_call call{.loading = &loading};
  {
    const ThrowScope scope(__builtin_frame_address(0));
    plugin.load(&host_functions, &call);
  }
  if (!loading.error.is_nil()) throw wire::Failure(std::move(loading.error));
  return std::move(loading.functions);
}

}  // namespace tracewire::host
