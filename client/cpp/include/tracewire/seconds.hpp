// tracewire/seconds.hpp: a length of time, as the SDK's options take it.
#pragma once

#include <chrono>

namespace tracewire {

// A number of seconds, or any std::chrono duration.
struct Seconds {
  Seconds(double seconds) : count(seconds) {}
  template <class Rep, class Period>
  Seconds(std::chrono::duration<Rep, Period> duration)
      : count(std::chrono::duration<double>(duration).count()) {}
  double count;
};

}  // namespace tracewire
