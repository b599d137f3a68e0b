// daemon/attempt.hpp: the decoding, checking and encoding around a function, wherever it runs.
#pragma once

#include <new>

#include "host/function.hpp"
#include "wire/codec.hpp"

namespace tracewire::daemon {

// Runs `body`. If that refuses a value, fails the call and gives false.
template <class Body>
bool attempt(host::Call& call, const Body& body) {
  const std::string& name = call.function().traits.name;
  try {
    body();
    return true;
  } catch (const wire::Failure& failure) {
    // The checker names the function; the codec does not know it.
    const bool named = std::string_view(failure.what()).starts_with(name + ":");
    call.fail(named ? failure.error() : wire::prefixed(name + ": ", failure.error()));
  } catch (const std::bad_alloc&) {
    call.fail(wire::own_error("LimitExceeded", name + ": no memory is left for the values"));
  }
  return false;
}

// Decodes `body` into `document` and binds it to the parameters, or fails the call.
inline std::optional<host::Arguments> bind_arguments(host::Call& call, const wire::Buffer& body,
                                                     const wire::Decoding& how,
                                                     wire::Document& document) {
  std::optional<host::Arguments> arguments;
  attempt(call, [&] {
    document = wire::decode_arguments(body, how);
    const tw_value* pair = document.root.as.items;
    arguments = call.function().signature.bind(pair[0], pair[1], document.arena);
  });
  return arguments;
}

}  // namespace tracewire::daemon
