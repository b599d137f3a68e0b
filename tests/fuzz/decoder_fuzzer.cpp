// Bytes from a peer, through the decoder, the messages, the chunks and the values.
#include <cstdlib>

#include "wire/endpoint.hpp"
#include "wire/error.hpp"

using namespace tracewire;

namespace {

const wire::Limits limits{1 << 16, 1 << 16, 64, 1 << 20};

// What was read must be written, and then read as the same bytes again.
void check_round_trip(const tw_value& value) {
  const wire::Buffer once = wire::encode_result(value);
  const wire::Buffer twice = wire::encode_result(wire::decode_result(once).root);
  if (once.bytes() != twice.bytes()) std::abort();
}

void take(const wire::Event& event) {
  wire::Document document;
  try {
    if (const auto* incoming = std::get_if<wire::Incoming>(&event))
      document = wire::decode_arguments(incoming->arguments, {limits});
    if (const auto* answer = std::get_if<wire::Answer>(&event))
      document = wire::decode_result(answer->result, {limits});
  } catch (const wire::Failure& failure) {
    if (*failure.what() == '\0') std::abort();
    return;
  }
  check_round_trip(document.root);
}

}  // namespace

// The first byte says how the rest is cut into reads.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  if (size == 0) return 0;
  std::string_view bytes(reinterpret_cast<const char*>(data) + 1, size - 1);
  wire::Endpoint endpoint(limits);
  while (!bytes.empty()) {
    const auto space = endpoint.space();
    const std::size_t count =
        bytes.copy(space.data(), std::min<std::size_t>(space.size(), data[0] + 1U));
    endpoint.commit(count);
    bytes.remove_prefix(count);
    for (;;) {
      std::optional<wire::Event> event;
      try {
        event = endpoint.next();
      } catch (const wire::Failure&) {
        return 0;
      }
      if (!event) break;
      take(*event);
    }
  }
  return 0;
}
