#include "daemon/clients.hpp"

#include <sys/resource.h>
#include <sys/socket.h>

#include "daemon/log.hpp"

namespace tracewire::daemon {
namespace {

// Descriptors kept from clients, so that workers can restart however many connect.
constexpr std::uint64_t spare_fds = 48;
constexpr std::uint64_t fds_per_worker = 12;  // Twice what it holds, for a reload.
constexpr std::size_t most_leaving = 16;

wire::Goodbye goodbye(const Value& error) {
  return {error["kind"].text(), error["message"].text()};
}

}  // namespace

class Clients::Client final : public Peer {
public:
  Client(Clients& clients, Fd socket, std::string address)
      : Peer(clients.core_, std::move(socket), clients.core_.settings.limits),
        clients_(clients),
        address_(std::move(address)) {
    typed_ = false;
    link.pause_reading_at(most_unread_bytes);
  }

  void dismiss(const Value& error, bool fail_calls) {
    if (fail_calls)
      for (const CallPtr& call : all_asked())
        call->give_up(wire::prefixed(call->name + ": ", error));
    link.send(goodbye(error));
    leave();
  }

private:
  void on_request(const wire::Request& request) override {
    if (request.name != "tw.hello") return Peer::on_request(request);
    const CallPtr call = enter(request, false);
    Value version;
    try {
      version = wire::decode(request.args)[0]["version"];
    } catch (const wire::Failure& failure) {
      return call->fail(failure.error());
    }
    if (version.integer() < 1)
      return call->refuse("ArgumentError", "expected the one argument {\"version\": 1}");
    typed_ = true;
    const wire::Limits& limits = core_.settings.limits;
    link.set_limits(limits);
    call->succeed(Value(Value::Map{{"version", wire::protocol_version},
                                   {"software", TRACEWIRE_VERSION},
                                   {"host", core_.host},
                                   {"limits", limits.to_value()}}));
  }

  void on_notification(const wire::Notification& notification) override {
    if (!notification.name.starts_with("tw."))
      admit(enter({0, notification.name, notification.args}, true));
  }

  void on_refused(const Value& error, std::optional<wire::Id> request) override {
    log("closing the connection of {}: {}", address_, error["message"].text());
    if (request && !asked_.contains(*request)) {
      const std::string text = error["kind"].text() + ": " + error["message"].text();
      link.send(wire::Response{*request, wire::encode(typed_ ? error : Value(text)).bytes()});
    }
    dismiss(error, false);
  }

  void on_end(const std::string& reason, bool can_still_write) override {
    if (can_still_write && !typed_) {
      said_all_ = true;
      return on_written();
    }
    if (reason != "closed by the other end") log("lost the connection of {}: {}", address_, reason);
    link.close();
    leave();
  }

  void on_written() override {
    Peer::on_written();
    if (said_all_ && asked_.empty() && link.backlog() == 0) leave();
  }

  void forget(Call& call) override {
    Peer::forget(call);
    if (said_all_ && asked_.empty() && link.backlog() == 0) leave();
    remove_if_done();
  }

  void leave() {
    if (std::exchange(leaving_, true)) return;
    ++clients_.leaving_;
    // An idle client does not look at its socket, and must not delay a stop.
    link.close_gently(Seconds(core_.stopping ? 0.1 : 2), [this] {
      --clients_.leaving_;
      core_.loop.defer([this] {
        removable_ = true;
        remove_if_done();
      });
    });
    cancel_asked("the caller's connection ended");
    for (const CallPtr& call : all_given()) call->cancel("the caller's connection ended");
    core_.dispatch();  // Its notifications may have been held back.
  }

  // Notifications outlive their connection, and count as it until they have run.
  void remove_if_done() {
    if (!removable_ || !asked_.empty()) return;
    removable_ = false;
    core_.loop.discard(std::move(clients_.clients_.extract(this).mapped()));
    if (core_.stopping) core_.changed();
  }

  Clients& clients_;
  std::string address_;
  bool said_all_ = false;  // A stock client has shut down its sending side.
  bool leaving_ = false;
  bool removable_ = false;
};

Clients::Clients(Core& core) : core_(core) {}
Clients::~Clients() = default;

std::uint64_t Clients::most_connections() const {
  std::uint64_t kept = spare_fds;
  for (const auto& [name, service] : core_.settings.services)
    kept += fds_per_worker * service.workers;
  const std::uint64_t wanted = core_.settings.limits.max_connections;
  rlimit fds{};
  getrlimit(RLIMIT_NOFILE, &fds);
  if (fds.rlim_cur < wanted + kept && fds.rlim_cur < fds.rlim_max) {
    fds.rlim_cur = std::min<rlim_t>(wanted + kept, fds.rlim_max);
    setrlimit(RLIMIT_NOFILE, &fds);
  }
  return std::min<std::uint64_t>(wanted,
                                 fds.rlim_cur - std::min<rlim_t>(kept, fds.rlim_cur * 3 / 4));
}

void Clients::accept(Fd socket, std::string address) {
  const std::uint64_t most = most_connections();
  std::optional<Value> refusal;
  if (clients_.size() - leaving_ >= most) {
    const bool by_setting = most == core_.settings.limits.max_connections;
    refusal =
        wire::limit_error("too many connections", by_setting ? "max_connections" : "RLIMIT_NOFILE",
                          most, "Overloaded");
    log("refused {}: {}", address, (*refusal)["message"].text());
    if (leaving_ >= most_leaving) return turn_away(socket, *refusal);
  }
  auto owned = std::make_unique<Client>(*this, std::move(socket), std::move(address));
  Client* const client = owned.get();
  clients_.emplace(client, std::move(owned));
  if (refusal) client->dismiss(*refusal, false);
}

void Clients::dismiss_all(const Value& error) {
  std::vector<Client*> all;
  all.reserve(clients_.size());
  for (const auto& [client, owned] : clients_) all.push_back(client);
  for (Client* client : all) client->dismiss(error, true);
}

void turn_away(const Fd& socket, const Value& error) {
  wire::ByteQueue out;
  wire::write(out, goodbye(error));
  send(socket.get(), out.bytes().data(), out.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
  const auto unread = out.space(4096);  // Left unread, it would turn the close into a reset.
  recv(socket.get(), unread.data(), unread.size(), MSG_DONTWAIT);
}

}  // namespace tracewire::daemon
