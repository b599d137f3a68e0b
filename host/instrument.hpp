// host/instrument.hpp: an instrument, in whichever language it is written.
#pragma once

#include "host/function.hpp"

#include <cstdint>
#include <memory>
#include <string>

namespace tracewire::host {

// One call, as instruments see it. Every hook of every instrument gets the same one.
struct Observed {
  std::shared_ptr<Call> call;
  std::uint64_t id;  // Unique in this process.
  const tw_value& args;
  const tw_value& kwargs;
  // For the Runtime, to give each hook the same object. Destroyed after the last, with no lock
  // held.
  std::shared_ptr<void> runtime_state{};
};

// A hook fails by throwing a wire::Failure, to which the chain adds its note. Those with a call run
// on any thread, the last two from inside Call::finish() and Call::fail(); the others on the
// serving thread.
class Instrument {
public:
  explicit Instrument(std::string name) : name(std::move(name)) {}
  virtual ~Instrument() = default;

  virtual void enter() {}
  virtual void exit() {}
  virtual bool should_run(Observed& /*call*/) { return true; }
  virtual void before(Observed& /*call*/) {}
  // A stream's result is nil.
  virtual void after(Observed& /*call*/, const tw_value& /*result*/) {}
  virtual void failed(Observed& /*call*/, const tw_value& /*error*/) {}

  const std::string name;  // As vetoes and notes call it.
};

}  // namespace tracewire::host
