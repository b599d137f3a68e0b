// host/signature.hpp: the one checker of arguments and results, for both languages.
#pragma once

#include <tracewire/value.hpp>

#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace tracewire::host {

// A call's arguments, one for each parameter, in the parameters' order. A variadic parameter has a
// TW_TUPLE and a `keywords` one a TW_MAP; an optional one that was left out has null. Values are as
// they came: an int stays an int where a float is declared.
using Arguments = std::span<const tw_value* const>;

class Signature {
public:
  // `description` has `parameters` and `returns`, as in docs/protocol.md. Throws a wire::Failure if
  // it makes no sense. An object with the tag `own_tag` may stand for a callable or a record.
  Signature(std::string function_name, Value description, std::string_view own_tag = {});

  // Both throw a wire::Failure, an ArgumentError or ReturnError that starts with the function's
  // name. `args` is a list and `kwargs` a map with string keys. `what` is "result" or "item 3".
  [[nodiscard]] Arguments bind(const tw_value& args, const tw_value& kwargs,
                               detail::Arena& arena) const;
  void check_result(const tw_value& result, std::string_view what = "result") const;

  [[nodiscard]] const Value& description() const;
  // `(channel: int, gain: float = 1.0) -> float`; of a stream, `… -> stream[float]`.
  [[nodiscard]] std::string text(bool stream = false) const;

private:
  struct Compiled;
  std::shared_ptr<const Compiled> compiled_;
};

// One declared type, for choosing among a union's options.
class Type {
public:
  explicit Type(const Value& description, std::string_view own_tag = {});
  // `exactly`: without an int for a float, a list for a tuple, a string for an enum, and the like.
  [[nodiscard]] bool fits(const tw_value& value, bool exactly) const;

  struct Node;

private:
  std::shared_ptr<const Node> node_;
};

}  // namespace tracewire::host
