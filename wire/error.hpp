// wire/error.hpp: makes and edits error frames, which are Values (docs/protocol.md has the keys).
#pragma once

#include <tracewire/value.hpp>

#include <cstdint>
#include <exception>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tracewire::wire {

// How much of an error leaves the board; each level includes those before it.
enum class Detail { message, trace, source, locals };
std::string_view name_of(Detail detail);
std::optional<Detail> detail_named(std::string_view name);

std::string new_error_id();

// One of tracewire's own errors, with its bases and a new id. `name` is "Crashed", say.
Value own_error(std::string_view name, std::string_view message, Value::Map attributes = {});
// LimitExceeded, or Overloaded: "`what`; the limit is 10 (max_nesting)".
Value limit_error(std::string_view what, std::string_view setting, std::uint64_t limit,
                  std::string_view name = "LimitExceeded");

// Carries an error frame up the C++ stack, to where it can be answered or printed.
class Failure : public std::exception {
public:
  explicit Failure(Value error) : error_(std::move(error)) {}
  [[nodiscard]] const Value& error() const { return error_; }
  [[nodiscard]] const char* what() const noexcept override {
    return error_["message"].text().c_str();
  }

private:
  Value error_;
};

// The same error with `prefix` before its message; for tracewire's own, which lack the call's name.
Value prefixed(std::string_view prefix, Value error);

// The error, chain included, without what is above `detail`.
Value trimmed(const Value& error, Detail detail);
// False only if this encoded error has no locals. Decoding every error would be slow.
bool may_have_locals(std::string_view error);

// Up to three of `known` that are close to `name`, closest first.
std::vector<std::string> near_names(std::string_view name, std::span<const std::string> known);

// `text` with each byte that is no UTF-8 written as \xNN. Lone surrogates count as such bytes.
std::string valid_utf8(std::string_view text);
// Where the first byte that is no UTF-8 stands, if any.
std::optional<std::size_t> first_bad_byte(std::string_view text, bool allow_surrogates);

}  // namespace tracewire::wire
