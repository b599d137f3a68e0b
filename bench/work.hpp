// bench/work.hpp: what every native server does with a tensor. work.py does the same.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace bench {

// Adds the size to a few of the floats, counted from the last: that shows that they came, and
// costs next to nothing. They need not be aligned.
inline std::int64_t digest(const void* floats, std::size_t bytes) {
  constexpr std::size_t stride_bytes = 65536 * sizeof(float);
  auto sum = static_cast<std::int64_t>(bytes);
  for (std::size_t back = sizeof(float); back <= bytes; back += stride_bytes) {
    float value = 0;
    std::memcpy(&value, static_cast<const char*>(floats) + (bytes - back), sizeof value);
    sum += static_cast<std::int64_t>(value);
  }
  return sum;
}

}  // namespace bench
