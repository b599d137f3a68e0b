// client/cpp/frames.hpp: what the SDK adds to error frames, and how it passes them and values on.
#pragma once

#include <tracewire/error.hpp>

#include <string>
#include <string_view>

namespace tracewire::sdk {

void add_note(Value& error, std::string note);
// Adds the whole of `later` to `error`, as a note.
void attach(Value& error, const Value& later);
// The same, where either may be nil: `first` is then whichever is not.
void gather(Value& first, Value later);
// For where only a RemoteError fits. Its kind is tracewire.TransportError.
Value frame_of(const TransportError& loss);
// `Kind: message` on one bounded line, safe to print.
std::string headline(const Value& error);
// For a destructor, which has no one to throw to.
void print_unreported(std::string_view what, const Value& error);

// An int or a float; else 0.
double number_in(const Value& value);

void reply_error(const Value& error, tw_reply reply);
void reply_value(const Value& result, tw_reply reply);

// A reply, kept.
struct Taken {
  tw_reply reply();
  Value error{};
  Value result{};
};

}  // namespace tracewire::sdk
