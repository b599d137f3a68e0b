#include "wire/error.hpp"

#include <fmt/core.h>

#include <tracewire/detail/render.hpp>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <numeric>
#include <random>

namespace tracewire::wire {
namespace {

constexpr std::array<std::string_view, 4> detail_names{"message", "trace", "source", "locals"};

Value::List bases_of(std::string_view name) {
  Value::List bases;
  if (name == "NoSuchFunction") bases = {"LookupError"};
  if (name == "ArgumentError" || name == "ReturnError") bases = {"TypeError"};
  if (name == "DeadlineExceeded") bases = {"TimeoutError", "OSError"};
  if (name == "AccessDenied") bases = {"PermissionError", "OSError"};
  bases.emplace_back("Exception");
  bases.emplace_back("BaseException");
  return bases;
}

Value trimmed_frame(const Value& frame, Detail detail) {
  Value::Map kept;
  for (const auto& [key, value] : frame.entries()) {
    const std::string& name = key.text();
    const bool of_source = name == "source" || name == "column" || name == "end_column";
    if ((name == "locals" && detail < Detail::locals) || (of_source && detail < Detail::source))
      continue;
    kept.emplace_back(key, value);
  }
  return kept;
}

// Edits, with a swap of neighbours counting as one.
std::size_t distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> older(b.size() + 1);
  std::vector<std::size_t> last(b.size() + 1);
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (std::size_t i = 1; i <= a.size(); ++i) {
    older.swap(last);
    last.swap(row);
    row[0] = i;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({last[j] + 1, row[j - 1] + 1, last[j - 1] + (a[i - 1] != b[j - 1])});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        row[j] = std::min(row[j], older[j - 2] + 1);
    }
  }
  return row.back();
}

// The length of the multi-byte character at the start of `text`, or 0 if there is none.
std::size_t character_length(std::string_view text, bool allow_surrogates) {
  const auto [length, code] = detail::first_character(text);
  return code >= 0xd800 && code < 0xe000 && !allow_surrogates ? 0 : length;
}

}  // namespace

std::string_view name_of(Detail detail) {
  return detail_names.at(static_cast<std::size_t>(detail));
}

std::optional<Detail> detail_named(std::string_view name) {
  for (std::size_t i = 0; i < detail_names.size(); ++i)
    if (detail_names.at(i) == name) return static_cast<Detail>(i);
  return std::nullopt;
}

std::string new_error_id() {
  static std::atomic<std::uint64_t> next = [] {
    std::random_device random;
    return std::uint64_t{random()} << 32U | random();
  }();
  // An odd step visits every id before it repeats one, and neighbours do not look alike.
  return fmt::format("{:012x}", next.fetch_add(0x9e3779b97f4a7c15U) & 0xffffffffffffU);
}

Value own_error(std::string_view name, std::string_view message, Value::Map attributes) {
  Value error;
  error.set("kind", fmt::format("tracewire.{}", name));
  error.set("message", valid_utf8(message));
  error.set("bases", bases_of(name));
  if (!attributes.empty()) error.set("attributes", std::move(attributes));
  error.set("id", new_error_id());
  return error;
}

Value limit_error(std::string_view what, std::string_view setting, std::uint64_t limit,
                  std::string_view name) {
  return own_error(name, fmt::format("{}; the limit is {} ({})", what, limit, setting),
                   {{"setting", setting}, {"limit", limit}});
}

Value prefixed(std::string_view prefix, Value error) {
  error.set("message", valid_utf8(prefix) + error["message"].text());
  return error;
}

Value trimmed(const Value& error, Detail detail) {
  Value::Map kept;
  for (const auto& [key, value] : error.entries()) {
    const std::string& name = key.text();
    if (name == "cause" || name == "context") {
      kept.emplace_back(key, value.is_nil() ? value : trimmed(value, detail));
    } else if (name == "members" || name == "traceback") {
      if (name == "traceback" && detail == Detail::message) continue;
      Value::List items;
      for (const Value& item : value.items())
        items.push_back(name == "members" ? trimmed(item, detail) : trimmed_frame(item, detail));
      kept.emplace_back(key, std::move(items));
    } else {
      kept.emplace_back(key, value);
    }
  }
  return kept;
}

bool may_have_locals(std::string_view error) {
  return error.find("\xa6locals") != std::string_view::npos;
}

std::vector<std::string> near_names(std::string_view name, std::span<const std::string> known) {
  const std::size_t reach = std::clamp<std::size_t>(name.size() / 4, 1, 3);
  const auto tail = [](std::string_view text) { return text.substr(text.rfind('.') + 1); };
  std::vector<std::pair<std::size_t, std::string>> ranked;
  for (const std::string& other : known) {
    const auto [shorter, longer] = std::minmax({name.size(), other.size()});
    const std::size_t edits = longer - shorter <= reach ? distance(name, other) : reach + 1;
    if (edits <= reach || tail(name) == tail(other))
      ranked.emplace_back(std::min(edits, reach + 1), other);
  }
  std::sort(ranked.begin(), ranked.end());
  std::vector<std::string> names;
  for (std::size_t i = 0; i < ranked.size() && i < 3; ++i) names.push_back(ranked[i].second);
  return names;
}

std::optional<std::size_t> first_bad_byte(std::string_view text, bool allow_surrogates) {
  std::size_t at = 0;
  for (std::uint64_t eight = 0; at + sizeof eight <= text.size(); at += sizeof eight) {
    std::memcpy(&eight, text.data() + at, sizeof eight);
    if ((eight & 0x8080808080808080U) != 0) break;  // Not all of them are ASCII.
  }
  while (at < text.size()) {
    const bool ascii = static_cast<unsigned char>(text[at]) < 0x80;
    const std::size_t length = ascii ? 1 : character_length(text.substr(at), allow_surrogates);
    if (length == 0) return at;
    at += length;
  }
  return std::nullopt;
}

std::string valid_utf8(std::string_view text) {
  std::string valid;
  while (const auto bad = first_bad_byte(text, false)) {
    valid += text.substr(0, *bad);
    valid += fmt::format("\\x{:02x}", static_cast<unsigned char>(text[*bad]));
    text.remove_prefix(*bad + 1);
  }
  return valid += text;
}

}  // namespace tracewire::wire
