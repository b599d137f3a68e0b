// The daemon's own functions for files and deploying, which docs/protocol.md lists.
#include <array>
#include <cstdlib>

#include "daemon/router.hpp"
#include "daemon/workspace/machine.hpp"
#include "daemon/workspace/workspaces.hpp"

namespace tracewire::daemon {
namespace {

void machine_info(Router& router, const CallPtr& call, const Value& /*args*/) {
  const auto& environment = router.core.settings.modules.environment;
  const auto given = environment.find("PATH");
  const char* const path = given == environment.end() ? std::getenv("PATH") : given->second.c_str();
  const auto info = std::make_shared<Value>();
  router.core.loop.offload(
      [info, host = router.core.host, path = std::string(path ? path : "/usr/bin:/bin")] {
        *info = describe_machine(host, path);
      },
      [info, call] { call->reply(*info); });
}

constexpr std::array<Builtin, 1> file_methods{{
    {"tw.info", Need::call, "", "no arguments", machine_info},
}};

}  // namespace

std::span<const Builtin> workspace_builtins() { return file_methods; }

}  // namespace tracewire::daemon
