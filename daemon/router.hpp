// daemon/router.hpp: finds who serves a name.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "daemon/clients.hpp"
#include "daemon/inline_plugins.hpp"
#include "daemon/service.hpp"
#include "daemon/upstream.hpp"

namespace tracewire::daemon {

class Router final : public Holder {
public:
  explicit Router(Core& core) : core(core), inline_plugins(core), clients(core) {}

  void route(const CallPtr& call);
  // Routes again the calls that waited for a service to load.
  void route_parked();
  void abandon(Call& call) override;
  [[nodiscard]] std::string clash(const Service& service, std::string_view name) const;
  // Null if there is none, or it has been retired.
  [[nodiscard]] Service* service(std::string_view name) const;
  // This daemon's, without its upstreams', by name.
  [[nodiscard]] Value::List functions() const;

  Core& core;
  InlinePlugins inline_plugins;
  std::vector<std::unique_ptr<Service>> services;
  std::map<std::string, std::unique_ptr<Upstream>, std::less<>> upstreams;
  Clients clients;
  const Clock::time_point started = Clock::now();

private:
  [[nodiscard]] Service* owner_of(std::string_view name) const;
  void route_unknown(const CallPtr& call);

  std::unordered_map<Call*, std::pair<std::uint64_t, CallPtr>> parked_;
  std::uint64_t parkings_ = 0;
};

// Serves a `tw.` name, and gives false if there is no such function.
bool run_builtin(Router& router, const CallPtr& call);
std::vector<std::string> builtin_names();

}  // namespace tracewire::daemon
