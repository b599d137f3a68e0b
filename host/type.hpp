// host/type.hpp: a declared type, compiled from its description. Private to the checker.
#pragma once

#include "host/signature.hpp"

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace tracewire::host {

struct Type::Node {
  enum class Kind : std::uint8_t {
    any,
    nil,
    boolean,
    integer,
    real,
    scalar,
    complex,
    string,
    bytes,
    device,
    callable,
    tensor,
    list,
    tuple,
    map,
    one_of,
    literal,
    enumeration,
    record,
    object
  };
  struct Field {
    std::string name;
    bool optional;
  };

  // Throws std::invalid_argument if the description makes no sense.
  explicit Node(const Value& description);

  // Lets objects with this tag fit each callable and record in it.
  void admit(std::string_view own_tag);

  // Allocates nothing, so that a good value costs only its walk.
  [[nodiscard]] bool fits(const tw_value& value, bool exactly = false) const;
  // Why a value does not fit, to follow its name: `[3]: expected float, got str "x"`.
  [[nodiscard]] std::string mismatch(const tw_value& value) const;
  // `list[float]`; with `widths`, `list[float32]`.
  [[nodiscard]] std::string text(bool widths) const;

  Kind kind = Kind::any;
  std::string name;  // Of an enum, record or object; a tensor's dtype.
  std::string
      tag;  // Of the objects that fit, as in tw_object. Empty: all for an object, else none.
  // The item type, the key and value types, a tuple's items, a union's options, the fields' types.
  std::vector<Node> parts;
  std::vector<Field> fields;
  Value::List values;  // A literal's; an enum's names, then its values.
  tw_value least{};    // An int's bounds; nil where there is none.
  tw_value most{};
  bool single = false;              // A float of 32 bits.
  bool uniform = false;             // A list or tuple whose items all have the type parts[0].
  std::optional<std::size_t> size;  // A sequence's length; a tensor's rank.
  std::vector<std::int64_t> shape;  // -1 is free.
  std::uint8_t code = 0;            // A tensor's dtype, if `bits` is not 0.
  std::uint8_t bits = 0;
};

// A value as Python would write it, cut if it is long.
std::string literal_text(const Value& value);
// `; did you mean "gain"?`, or nothing.
std::string suggestion(std::string_view name, const std::vector<std::string>& known);

}  // namespace tracewire::host
