// wire/limits.hpp: the bounds on what a peer may send. docs/protocol.md defines each.
#pragma once

#include <tracewire/value.hpp>

#include <cstddef>
#include <cstdint>

namespace tracewire::wire {

constexpr std::int64_t protocol_version = 1;
constexpr std::size_t chunk_bytes = std::size_t{256} << 10U;  // Also where chunking starts.
constexpr std::size_t max_error_bytes = std::size_t{4} << 20U;
constexpr std::uint64_t decoded_bytes_per_value = sizeof(tw_value);

struct Limits {
  std::uint64_t max_message_bytes = std::uint64_t{64} << 20U;
  std::uint64_t max_body_bytes = std::uint64_t{2} << 30U;
  std::uint64_t max_nesting = 256;
  std::uint64_t max_decoded_bytes = std::uint64_t{512} << 20U;

  // As the answer to a hello has them. A missing or senseless one keeps its default.
  static Limits from(const Value& map);
  [[nodiscard]] Value to_value() const;
  // For what a trusted daemon or worker sends: lowered limits must not stop its error frames.
  [[nodiscard]] Limits at_least_defaults() const;
};

}  // namespace tracewire::wire
