// tracewire/detail/links.hpp: follows the `same_as` links of an error frame. Not public.
//
// The frame may be any Value. A link whose label is missing stands for itself.
#pragma once

#include <tracewire/value.hpp>

#include <map>
#include <set>

namespace tracewire::detail {

// Links can make a chain longer than any message is deep, so walks over them stop here.
constexpr std::size_t max_chain_depth = 256;

inline bool is_map(const Value& value) { return value.kind() == Value::Kind::map; }
inline bool is_integer(const Value& value) { return value.kind() == Value::Kind::integer; }

// Points into `root`, which must outlive it.
class Links {
public:
  explicit Links(const Value& root) { index(root); }

  [[nodiscard]] const Value& resolve(const Value& error) const {
    const Value& link = error["same_as"];
    const auto found = is_integer(link) ? labelled_.find(link.integer()) : labelled_.end();
    return found == labelled_.end() ? error : *found->second;
  }

  // An error inside the root as a frame of its own: what it links to stands in it in full.
  [[nodiscard]] Value standalone(const Value& error) const {
    std::set<const Value*> copied;
    return copy(error, copied, 0);
  }

private:
  void index(const Value& error) {
    if (!is_map(error)) return;
    if (is_integer(error["label"])) labelled_.emplace(error["label"].integer(), &error);
    index(error["cause"]);
    index(error["context"]);
    for (const Value& member : error["members"].items()) index(member);
  }

  Value copy(const Value& link, std::set<const Value*>& copied, std::size_t depth) const {
    const Value& error = resolve(link);
    if (!is_map(error)) return error;
    if (!copied.insert(&error).second)
      return Value::Map{{"kind", error["kind"]}, {"message", ""}, {"same_as", error["label"]}};
    if (depth >= max_chain_depth)
      return Value::Map{{"kind", error["kind"]},
                        {"message", error["message"]},
                        {"cut", Value::List{"the rest of the chain is left out"}}};
    Value::Map entries;
    for (const auto& [key, value] : error.entries()) {
      if (key.text() == "cause" || key.text() == "context") {
        entries.emplace_back(key, copy(value, copied, depth + 1));
      } else if (key.text() == "members") {
        Value::List members;
        for (const Value& member : value.items())
          members.push_back(copy(member, copied, depth + 1));
        entries.emplace_back(key, std::move(members));
      } else {
        entries.emplace_back(key, value);
      }
    }
    return entries;
  }

  std::map<std::int64_t, const Value*> labelled_;
};

}  // namespace tracewire::detail
