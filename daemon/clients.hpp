// daemon/clients.hpp: the connections that clients have made.
#pragma once

#include <memory>
#include <string>
#include <unordered_map>

#include "daemon/peer.hpp"

namespace tracewire::daemon {

class Clients {
public:
  explicit Clients(Core& core);
  ~Clients();

  // Serves the connection, or tells it that there are too many.
  void accept(Fd socket, std::string address);
  // Ends every connection. Open calls get `error`.
  void dismiss_all(const Value& error);
  [[nodiscard]] std::size_t count() const { return clients_.size(); }

private:
  class Client;
  [[nodiscard]] std::uint64_t most_connections() const;

  Core& core_;
  std::unordered_map<Client*, std::unique_ptr<Client>> clients_;
  std::size_t leaving_ = 0;
};

// For a connection that cannot be kept even for a moment.
void turn_away(const Fd& socket, const Value& error);

}  // namespace tracewire::daemon
