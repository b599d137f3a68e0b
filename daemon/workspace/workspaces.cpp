#include "daemon/workspace/workspaces.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <csignal>
#include <set>

#include "daemon/router.hpp"
#include "daemon/workspace/deployments.hpp"
#include "daemon/workspace/workspace.hpp"

namespace tracewire::daemon {
namespace {

constexpr std::size_t most_workspace_name_bytes = 128;

bool fits_a_folder_name(unsigned char c) {
  return std::isalnum(c) || c == '_' || c == '-' || c == '.';
}

std::string place_of(const Caller& caller) {
  if (caller.workspace.empty()) return fmt::format("private-{}", caller.id);
  std::string owner = caller.name.empty() ? "no-token" : "token-";
  for (const unsigned char c : caller.name)
    owner +=
        fits_a_folder_name(c) ? std::string(1, static_cast<char>(c)) : fmt::format("%{:02x}", c);
  return fmt::format("workspaces/{}/{}", owner, caller.workspace);
}

bool has_other_users(const Settings& settings) {
  return !settings.modules.user.empty() ||
         std::any_of(settings.services.begin(), settings.services.end(),
                     [](const auto& entry) { return !entry.second.user.empty(); });
}

}  // namespace

struct Workspaces::State {
  explicit State(Router& router)
      : storage(router.core.settings), sweeping(router.core.loop), deployments(router, storage) {}

  struct InUse {
    std::unique_ptr<Workspace> workspace;
    std::set<std::uint64_t> callers;
  };
  Storage storage;
  Lane sweeping;
  Deployments deployments;
  std::map<std::string, InUse> places;
};

Workspaces::Workspaces(Router& router) : router_(router) {}

Workspaces::~Workspaces() = default;

Workspaces::State& Workspaces::state() {
  if (!state_) state_ = std::make_unique<State>(router_);
  state_->storage.top_mode = has_other_users(router_.core.settings) ? disk::open_mode : S_IRWXU;
  return *state_;
}

void Workspaces::start() {
  std::signal(SIGXFSZ, SIG_IGN);  // A file over `ulimit -f` then fails its own upload only.
  const Settings& settings = router_.core.settings;
  if (!settings.allow_upload && settings.state_dir.empty()) return;
  for (const std::string& leftover : state().storage.leftovers())
    state_->sweeping.add([leftover] { Storage::sweep(leftover); });
  if (!settings.state_dir.empty()) state_->deployments.restore();
}

Deployments& Workspaces::deployments() { return state().deployments; }

void Workspaces::check_name(std::string_view workspace) {
  if (workspace.size() > most_workspace_name_bytes || workspace.starts_with('.') ||
      !std::all_of(workspace.begin(), workspace.end(), fits_a_folder_name))
    disk::refuse(
        fmt::format("\"{}\" cannot name a workspace: use up to {} letters, digits, _, - and dots, "
                    "and no dot first",
                    workspace.substr(0, 2 * most_workspace_name_bytes), most_workspace_name_bytes));
}

Workspace& Workspaces::of(const Caller& caller) {
  if (caller.gone) throw wire::Failure(wire::own_error("Cancelled", "the client has gone"));
  check_name(caller.workspace);
  const std::string text = place_of(caller);
  disk::Name place(text);
  State::InUse& entry = state().places[text];
  if (!entry.workspace)
    entry.workspace = std::make_unique<Workspace>(router_.core.loop, state_->storage,
                                                  std::move(place), !caller.workspace.empty());
  entry.callers.insert(caller.id);
  return *entry.workspace;
}

void Workspaces::gone(const Caller& caller) {
  if (!state_) return;
  const auto entry = state_->places.find(place_of(caller));
  if (entry == state_->places.end() || !entry->second.callers.contains(caller.id)) return;
  Workspace& workspace = *entry->second.workspace;
  workspace.lane.add(
      [&workspace, id = caller.id](const disk::Stop&) {
        workspace.leave(id);
        return Value();
      },
      [this, place = entry->first, id = caller.id](const Value&, const Value&) {
        const auto found = state_->places.find(place);
        if (found != state_->places.end() && found->second.callers.erase(id) > 0 &&
            found->second.callers.empty())
          state_->places.erase(found);
      });
}

std::string Workspaces::root(const Caller& caller) {
  const Workspace& workspace = of(caller);
  (void)workspace.open();
  return workspace.path();
}

std::string Workspaces::find(const Caller& caller, std::string_view name) {
  const disk::Name checked(name);
  if (checked.empty()) disk::refuse("the name is empty");
  const Workspace& workspace = of(caller);
  (void)workspace.existing(checked);
  return workspace.path() + "/" + checked.text();
}

}  // namespace tracewire::daemon
