// The library's side of a Reservation: takes it, renews it and gives it back.
#include <tracewire/client.hpp>

#include "client/cpp/handle.hpp"

namespace tracewire {
namespace sdk {
namespace {

constexpr double renewals_per_ttl = 3;
constexpr double shortest_renewal_pause = 0.01;
constexpr double release_seconds = 10;

Settings lease_settings(double timeout) { return {.timeout = timeout, .own = true}; }

}  // namespace

class Renewer {
public:
  void run(const std::shared_ptr<Session>& session, double ttl) {
    const double pause = ttl > 0 ? std::max(ttl / renewals_per_ttl, shortest_renewal_pause) : 1;
    while (rest(pause)) {
      try {
        ask(session, lease_settings(std::max(ttl, release_seconds)), "tw.renew", {});
      } catch (const wire::Failure& failure) {
        // Its holder's own calls will say that it is lost. Anything else may pass.
        if (!failure.error()["attributes"]["reservation"].is_nil()) return;
      } catch (const std::exception&) {
        return;  // So they will if the link is.
      }
    }
  }

  void stop() {
    const std::lock_guard lock(mutex_);
    stopped_ = true;
    signal_.notify_all();
  }

private:
  // False once stopped.
  bool rest(double seconds) {
    constexpr double longest = 3600;
    std::unique_lock lock(mutex_);
    return !signal_.wait_until(lock, seconds_from_now(std::min(seconds, longest)),
                               [this] { return stopped_; });
  }

  std::mutex mutex_;
  std::condition_variable signal_;
  bool stopped_ = false;
};

class Lease {
public:
  Lease(const Handle& handle, const Value& options) : owner_(handle.owner) {
    Settings settings = handle.settings;
    settings.own = true;
    std::shared_ptr<Link> link;
    const std::shared_ptr<Session>& session = owner_->session;
    double ttl = 0;
    try {
      ttl = number_in(ask(session, settings, "tw.reserve", {options}, &link)["ttl"]);
    } catch (const wire::Failure& failure) {
      // If this side gave up, the grant may have been on its way.
      const std::string& kind = failure.error()["kind"].text();
      const bool gave_up = kind == "tracewire.Cancelled" || kind == "tracewire.DeadlineExceeded";
      if (gave_up && !session->holding()) session->notify(link, "tw.release", {});
      throw;
    }
    const auto renewer = std::make_shared<Renewer>();
    session->hold(link);
    try {
      session->threads().start([renewer, session, ttl] { renewer->run(session, ttl); });
    } catch (...) {
      session->let_go();
      throw;
    }
    stop_renewing_ = [renewer] { renewer->stop(); };
  }
  Lease(const Lease&) = delete;
  ~Lease() {
    try {
      release();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
      // Every call that its loss touched has thrown, and one that is not renewed ends by itself.
    }
  }

  void release() {
    Session& session = *owner_->session;
    if (!stop_renewing_ || session.inherited()) return;
    if (!session.on_pump()) session.ledger().wait_all(never);  // They are part of the sole use.
    std::exchange(stop_renewing_, nullptr)();
    try {
      ask(owner_->session, lease_settings(release_seconds), "tw.release", {});
    } catch (...) {
      session.let_go();
      throw;
    }
    session.let_go();
  }

  [[nodiscard]] Owner& owner() const { return *owner_; }

private:
  std::shared_ptr<Owner> owner_;
  std::function<void()> stop_renewing_;  // Empty once it is released.
};

}  // namespace sdk

void Reservation::end(tw_reply reply) {
  sdk::confirming(reply, [&] {
    const auto lease = std::exchange(lease_, nullptr);
    if (!lease) return;
    std::unique_lock lock(lease->owner().lease_mutex);
    if (lease.use_count() > 1) return;
    lease->owner().lease.reset();
    lock.unlock();
    lease->release();
  });
}

std::shared_ptr<sdk::Lease> Board::take_lease(const tw_value& options, tw_reply reply) const {
  std::shared_ptr<sdk::Lease> lease;
  sdk::confirming(reply, [&] {
    sdk::Owner& owner = *handle_->owner;
    owner.session->refuse_if_inherited();
    std::unique_lock lock(owner.lease_mutex);
    lease = owner.lease.lock();
    lock.unlock();
    if (lease) return;
    lease = std::make_shared<sdk::Lease>(*handle_, detail::to_value(options));
    lock.lock();
    owner.lease = lease;
  });
  return lease;
}

}  // namespace tracewire
