#include "client/cpp/instruments.hpp"

#include <fmt/core.h>
#include <tracewire/client.hpp>

#include <shared_mutex>

#include "client/cpp/handle.hpp"

namespace tracewire {
namespace sdk {

using detail::Hook;

struct Member {
  Member(const std::shared_ptr<detail::Hooked>& hooked, std::uint64_t scope)
      : hooked(hooked),
        recorder(dynamic_cast<Recorder*>(hooked.get())),
        name(hooked->name()),
        scope(scope) {}

  // Waits for the hooks that other threads are in.
  void retire() {
    const std::unique_lock lock(running);
    retired = true;
  }

  const std::shared_ptr<detail::Hooked> hooked;
  Recorder* const recorder;
  const std::string name;
  const std::uint64_t scope;
  std::shared_mutex running;
  bool retired = false;
};

namespace {

thread_local bool in_hook = false;

// Runs one hook, by `work`, and throws its error with a note that names it.
template <class Work>
bool run_hook(const Member& member, Hook hook, const Work& work) {
  constexpr std::string_view names[] = {"enter", "exit", "should_run", "before", "after", "failed"};
  Taken taken;
  in_hook = true;
  try {
    work(taken.reply());
  } catch (...) {
    taken.error = detail::frame_of_current();
  }
  in_hook = false;
  if (taken.error.is_nil()) return taken.result != Value(false);
  add_note(taken.error, fmt::format("in the instrument {}, hook {}", member.name,
                                    names[static_cast<std::size_t>(hook)]));
  throw wire::Failure(std::move(taken.error));
}

void run_callless(const Member& member, Hook hook) {
  if (!member.hooked->has(hook)) return;
  std::shared_ptr<void> kept;
  run_hook(member, hook, [&](tw_reply reply) {
    member.hooked->run(hook, detail::nil_view(), kept, detail::nil_view(), reply);
  });
}

// The first error, with the later ones attached, or nil.
Value exit_all(const Members& members) {
  Value error;
  for (const auto& member : members) member->retire();
  for (const auto& member : members) {
    try {
      run_callless(*member, Hook::exit);
    } catch (const wire::Failure& failure) {
      gather(error, failure.error());
    }
  }
  return error;
}

Value shown(const tw_value& view, std::uint64_t depth_left = wire::Limits().max_nesting) {
  if (view.kind == TW_CALLBACK) return "<callback>";
  if (view.kind == TW_REF)
    return fmt::format("<ref {}>", static_cast<const Slot*>(view.as.object->self)->number);
  if (!detail::is_sequence(view) && view.kind != TW_MAP) return detail::to_value(view);
  if (depth_left == 0) return "<nested too deeply>";
  if (view.kind == TW_MAP) {
    Value::Map entries;
    for (std::size_t i = 0; i < view.size; ++i)
      entries.emplace_back(shown(detail::key_at(view, i), depth_left - 1),
                           shown(detail::value_at(view, i), depth_left - 1));
    return entries;
  }
  Value::List items;
  for (const tw_value& item : std::span(view.as.items, view.size))
    items.push_back(shown(item, depth_left - 1));
  return view.kind == TW_LIST ? Value(std::move(items)) : Value::tuple(std::move(items));
}

}  // namespace

Observation::Observation(Members members, std::string_view name, const detail::Packed& arguments)
    : members_(std::move(members)), kept_(members_.size()), name_(name) {
  static std::atomic<std::uint64_t> last_id = 0;
  for (const auto& member : members_) {
    if (member->recorder) {
      if (member->recorder->traces()) span = std::make_shared<Value>();
    } else if (call_.is_nil()) {
      call_.set("name", name);
      call_.set("args", shown(arguments.args));
      call_.set("kwargs", shown(arguments.kwargs));
      call_.set("id", ++last_id);
      view_ = detail::to_view(call_, arena_);
    }
  }
}

bool Observation::run(std::size_t index, Hook hook, const tw_value& outcome) {
  Member& member = *members_[index];
  const std::shared_lock lock(member.running);
  if (member.retired || !member.hooked->has(hook)) return true;
  return run_hook(member, hook, [&](tw_reply reply) {
    member.hooked->run(hook, view_, kept_[index], outcome, reply);
  });
}

void Observation::vote() {
  Value::List vetoes;
  std::string names;
  for (std::size_t i = 0; i < members_.size(); ++i) {
    if (run(i, Hook::should_run, detail::nil_view())) continue;
    vetoes.emplace_back(members_[i]->name);
    names += (names.empty() ? "" : ", ") + members_[i]->name;
  }
  if (!vetoes.empty())
    throw wire::Failure(wire::own_error("Skipped", fmt::format("{}: vetoed by {}", name_, names),
                                        {{"vetoed_by", vetoes}}));
}

void Observation::before() {
  for (; begun_ < members_.size(); ++begun_) run(begun_, Hook::before, detail::nil_view());
  start_ = Clock::now();
}

Value Observation::conclude(Hook hook, const tw_value& outcome, const Value& error) {
  const Value no_span;
  const Record record{name_, start_, std::chrono::duration<double>(Clock::now() - start_).count(),
                      error, span ? *span : no_span};
  Value first;
  for (std::size_t i = 0, owed = std::exchange(begun_, 0); i < owed; ++i) {
    try {
      if (Member& member = *members_[i]; member.recorder) {
        const std::shared_lock lock(member.running);
        if (!member.retired)
          run_hook(member, hook, [&](tw_reply) { member.recorder->record(record); });
      } else {
        run(i, hook, outcome);
      }
    } catch (const wire::Failure& failure) {
      gather(first, failure.error());
    }
  }
  return first;
}

Value Observation::after(const tw_value& result) { return conclude(Hook::after, result, {}); }

void Observation::failed(Value& error) {
  detail::Arena arena;
  gather(error, conclude(Hook::failed, detail::to_view(error, arena), error));
}

TransportError Observation::lost(const TransportError& loss) {
  Value error = frame_of(loss);
  failed(error);
  std::string text = loss.what();
  for (const Value& note : error["notes"].items()) text += '\n' + note.text();
  return TransportError(text, loss.may_have_run());
}

class Instruments::Change {
public:
  explicit Change(Instruments& all) : all_(all) {
    if (in_hook) throw std::logic_error("instruments cannot be changed from inside a hook");
    all_.mutex_.lock();
    all_.any_ = true;
  }
  Change(const Change&) = delete;
  ~Change() {
    all_.any_ = !all_.members_.empty();
    all_.mutex_.unlock();
  }

private:
  Instruments& all_;
};

std::shared_ptr<Observation> Instruments::begin(const std::shared_ptr<Session>& session,
                                                const Settings& settings, std::string_view name,
                                                const detail::Packed& arguments) {
  if (in_hook || name.substr(name.rfind('/') + 1).starts_with("tw.")) return nullptr;
  session->refuse_if_inherited();
  std::unique_lock lock(mutex_);
  Members members = members_;
  lock.unlock();
  if (members.empty()) return nullptr;
  const bool voters = std::any_of(members.begin(), members.end(), [](const auto& member) {
    return member->hooked->has(Hook::should_run);
  });
  auto observation = std::make_shared<Observation>(std::move(members), name, arguments);
  if (voters && !required(session, settings, name)) observation->vote();
  failing(observation, [&] { observation->before(); });
  return observation;
}

std::uint64_t Instruments::open_scope(const detail::HookedList& added) {
  const Change change(*this);
  enter(added, ++last_scope_);
  return scopes_.emplace_back(last_scope_);
}

void Instruments::close_scope(std::uint64_t scope) {
  const Change change(*this);
  std::erase(scopes_, scope);
  if (Value error = exit(scope); !error.is_nil()) throw wire::Failure(std::move(error));
}

void Instruments::replace(const detail::HookedList& all) {
  const Change change(*this);
  if (Value error = exit(std::nullopt); !error.is_nil()) throw wire::Failure(std::move(error));
  enter(all, scopes_.empty() ? 0 : scopes_.back());
}

void Instruments::forget_borrowed() {
  const std::lock_guard lock(mutex_);
  std::erase_if(members_, [](const auto& member) {
    if (member->hooked->borrowed()) member->retire();
    return member->hooked->borrowed();
  });
}

void Instruments::enter(const detail::HookedList& added, std::uint64_t scope) {
  Members fresh;
  for (const auto& hooked : added) fresh.push_back(std::make_shared<Member>(hooked, scope));
  for (auto next = fresh.begin(); next != fresh.end(); ++next) {
    try {
      run_callless(**next, Hook::enter);
    } catch (const wire::Failure& failure) {
      Value error = failure.error();
      gather(error, exit_all({fresh.begin(), next}));
      throw wire::Failure(std::move(error));
    }
  }
  members_.insert(members_.end(), fresh.begin(), fresh.end());
  const std::lock_guard lock(marks_mutex_);
  service_marks_ = {};
}

Value Instruments::exit(std::optional<std::uint64_t> scope) {
  Members leaving;
  for (auto& member : std::exchange(members_, {}))
    (!scope || member->scope == scope ? leaving : members_).push_back(std::move(member));
  return exit_all(leaving);
}

void Instruments::Marks::add(const std::shared_ptr<Link>& from, const Value& functions) {
  if (link.lock() != from) required.clear();
  link = from;
  for (const Value& one : functions.items())
    required[one["name"].text()] = one["required"].is_true();
}

std::optional<bool> Instruments::Marks::find(const std::shared_ptr<Link>& on,
                                             std::string_view name) const {
  const auto found = required.find(name);
  if (found == required.end() || link.lock() != on) return std::nullopt;
  return found->second;
}

void Instruments::describe_module(const std::shared_ptr<Link>& link, const Value& functions) {
  const std::lock_guard lock(marks_mutex_);
  module_marks_.add(link, functions);
}

bool Instruments::required(const std::shared_ptr<Session>& session, Settings settings,
                           std::string_view name) {
  std::shared_ptr<Link> link = link_for(*session, name, seconds_from_now(settings.timeout));
  std::unique_lock lock(marks_mutex_);
  if (const auto marked = module_marks_.find(link, name)) return *marked;
  if (const auto marked = service_marks_.find(link, name)) return *marked;
  lock.unlock();
  settings.output = false;
  Value functions;
  try {
    functions = ask(session, settings, "tw.functions", {}, &link);
  } catch (const TransportError& error) {
    throw TransportError(fmt::format("{} did not run: {}", name, error.what()));
  }
  lock.lock();
  service_marks_.add(link, functions);
  return service_marks_.find(link, name).value_or(false);
}

// What an Instrumented points to.
struct Scope {
  Scope(const std::shared_ptr<Owner>& owner, const detail::HookedList& added)
      : owner(owner), id(owner->instruments.open_scope(added)) {}
  Scope(const Scope&) = delete;
  ~Scope() {
    try {
      close();
    } catch (const wire::Failure& failure) {
      print_unreported("an instrument failed to exit", failure.error());
    } catch (...) {
      print_unreported("instruments could not exit", detail::frame_of_current());
    }
  }

  void close() const {
    if (!owner->session->inherited()) owner->instruments.close_scope(id);
  }

  const std::shared_ptr<Owner> owner;
  const std::uint64_t id;
};

}  // namespace sdk

void Instrumented::end(tw_reply reply) {
  sdk::confirming(reply, [&] {
    if (const auto scope = std::exchange(scope_, nullptr)) scope->close();
  });
}

std::shared_ptr<sdk::Scope> Board::add_instruments(const detail::HookedList& added,
                                                   tw_reply reply) const {
  handle_->session()->refuse_if_inherited();
  std::shared_ptr<sdk::Scope> scope;
  sdk::confirming(reply, [&] { scope = std::make_shared<sdk::Scope>(handle_->owner, added); });
  return scope;
}

void Board::replace_instruments(const detail::HookedList& all, tw_reply reply) const {
  handle_->session()->refuse_if_inherited();
  sdk::confirming(reply, [&] { handle_->owner->instruments.replace(all); });
}

}  // namespace tracewire
