// The daemon's own functions for files and deploying, which docs/protocol.md lists.
#include <fmt/core.h>

#include <array>
#include <cstdlib>

#include "daemon/router.hpp"
#include "daemon/workspace/deployments.hpp"
#include "daemon/workspace/machine.hpp"
#include "daemon/workspace/transfers.hpp"
#include "daemon/workspace/workspace.hpp"
#include "daemon/workspace/workspaces.hpp"

namespace tracewire::daemon {
namespace {

constexpr std::uint64_t bytes_of_a_job = 1024;

// A call whose job is in a workspace's lane.
class FileCall final : public Holder {
public:
  explicit FileCall(CallPtr call) : call(std::move(call)) { this->call->holder = this; }
  FileCall(const FileCall&) = delete;
  ~FileCall() override {
    if (call->holder == this) call->holder = nullptr;
  }
  void abandon(Call& /*call*/) override {
    call->holder = nullptr;
    if (stop) *stop = true;
  }
  void expire(Call& /*call*/) override {
    call->give_up(call->deadline_error("while it waited for the board's disk"));
  }

  const CallPtr call;
  std::shared_ptr<disk::Stop> stop;
};

struct FileRequest {
  const Value& args;
  std::uint64_t caller;
  std::uint64_t quota;
  const disk::Stop& stop;

  [[nodiscard]] disk::Name name() const { return disk::Name(args[0].text()); }
  [[nodiscard]] std::int64_t number(std::size_t index) const { return args[index].integer(-1); }
};
using FileJob = Value (*)(Workspace&, const FileRequest&);

template <FileJob job>
void in_workspace(Router& router, const CallPtr& call, const Value& args) {
  Workspace& workspace = router.workspaces.of(*call->who);
  const Limits& limits = router.core.settings.limits;
  // A call that is given up keeps its place in the lane, so the connection's own count would not
  // do.
  const std::uint64_t caller = call->who->id;
  const std::uint64_t cost = call->size + bytes_of_a_job;
  std::uint64_t& waiting = workspace.waiting_bytes[caller];
  if (waiting > 0 && waiting + cost > limits.max_queued_bytes)
    throw wire::Failure(wire::limit_error(
        fmt::format("{} bytes of this connection's are waiting for the disk", waiting),
        "max_queued_bytes", limits.max_queued_bytes, "Overloaded"));
  waiting += cost;

  const auto open = std::make_shared<FileCall>(call);
  open->stop = workspace.lane.add(
      [&workspace, args, caller, quota = limits.max_workspace_bytes](const disk::Stop& stop) {
        return job(workspace, {args, caller, quota, stop});
      },
      [&workspace, open, caller, cost](const Value& error, const Value& result) {
        workspace.waiting_bytes[caller] -= cost;
        if (workspace.waiting_bytes[caller] == 0) workspace.waiting_bytes.erase(caller);
        Call& call = *open->call;
        if (!error.is_nil()) return call.fail(disk::answer_to(call.name, error));
        if (!call.answered()) return call.reply(result);
        // Nobody will learn the handle of a transfer that has just begun.
        const std::int64_t handle = result["upload"].integer(result["download"].integer());
        if (handle != 0 && !call.who->gone)
          workspace.lane.add(
              [&workspace, caller, handle] { workspace.end_transfer(caller, handle); });
      });
}

Value upload_begin(Workspace& workspace, const FileRequest& request) {
  return workspace.begin_upload(request.caller, request.name(), request.args[1], request.quota,
                                request.stop);
}

Value upload_write(Workspace& workspace, const FileRequest& request) {
  detail::Arena arena;
  const tw_value bytes = detail::to_view(request.args[3], arena);
  workspace.upload(request.caller, request.number(0))
      .write(request.number(1), request.number(2), detail::text_of(bytes));
  return {};
}

Value upload_commit(Workspace& workspace, const FileRequest& request) {
  workspace.commit(request.caller, request.number(0), request.stop);
  return {};
}

Value download_begin(Workspace& workspace, const FileRequest& request) {
  return workspace.begin_download(request.caller, request.name(), request.stop);
}

Value download_read(Workspace& workspace, const FileRequest& request) {
  return workspace.download(request.caller, request.number(0))
      .read(request.number(1), request.number(2), request.number(3));
}

Value transfer_end(Workspace& workspace, const FileRequest& request) {
  workspace.end_transfer(request.caller, request.number(0));
  return {};
}

Value list_files(Workspace& workspace, const FileRequest& request) {
  return workspace.list(request.name());
}

Value remove_files(Workspace& workspace, const FileRequest& request) {
  workspace.remove(request.name());
  return {};
}

void deploy_service(Router& router, const CallPtr& call, const Value& args) {
  const Value& service = args[1]["service"];
  if (!service.is_nil() && service.text().empty()) disk::refuse("expected a name as the `service`");
  router.workspaces.deployments().deploy(call, args[0].text(), service.text());
}

void roll_back_service(Router& router, const CallPtr& call, const Value& args) {
  router.workspaces.deployments().roll_back(call, args[0].text());
}

void undeploy_service(Router& router, const CallPtr& call, const Value& args) {
  router.workspaces.deployments().undeploy(call, args[0].text());
}

void machine_info(Router& router, const CallPtr& call, const Value& /*args*/) {
  const auto variable = [&given = router.core.settings.modules.environment](const char* name,
                                                                            const char* otherwise) {
    if (const auto found = given.find(name); found != given.end()) return found->second;
    const char* const inherited = std::getenv(name);
    return std::string(inherited ? inherited : otherwise);
  };
  const auto info = std::make_shared<Value>();
  router.core.loop.offload(
      [info, host = router.core.host, path = variable("PATH", "/usr/bin:/bin"),
       compiler = variable("CXX", "c++")] { *info = describe_machine(host, path, compiler); },
      [info, call] { call->reply(*info); });
}

constexpr std::array<Builtin, 12> file_methods{{
    {"tw.upload_begin", Need::upload, "sm", "a name and a manifest", in_workspace<upload_begin>},
    {"tw.upload_write", Need::upload, "iiib", "a handle, an index, an offset and bytes",
     in_workspace<upload_write>},
    {"tw.upload_commit", Need::upload, "i", "a handle", in_workspace<upload_commit>},
    {"tw.download_begin", Need::upload, "s", "a name", in_workspace<download_begin>},
    {"tw.download_read", Need::upload, "iiii", "a handle, an index, an offset and a size",
     in_workspace<download_read>},
    {"tw.transfer_end", Need::upload, "i", "a handle", in_workspace<transfer_end>},
    {"tw.listdir", Need::upload, "S", "no arguments, or a folder's name", in_workspace<list_files>},
    {"tw.remove", Need::upload, "s", "a name", in_workspace<remove_files>},
    {"tw.deploy", Need::upload, "sM", R"(a name, and perhaps {"service": name})", deploy_service},
    {"tw.rollback", Need::upload, "s", "a service's name", roll_back_service},
    {"tw.undeploy", Need::upload, "s", "a service's name", undeploy_service},
    {"tw.info", Need::call, "", "no arguments", machine_info},
}};

}  // namespace

std::span<const Builtin> workspace_builtins() { return file_methods; }

}  // namespace tracewire::daemon
