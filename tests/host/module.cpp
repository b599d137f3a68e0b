// A module on the bare ABI, which compiles in a moment. Tests put their own lines before it.
#include <tracewire/plugin_abi.h>

#ifndef ANSWER
#define ANSWER 1
#endif

// GCC makes this static STB_GNU_UNIQUE.
inline int& remembered() {
  static int answer = ANSWER;
  return answer;
}

namespace {

const tw_host* host;

void answer(void*, tw_call* call, const tw_value* const*) {
  const tw_value result{TW_INT, 0, {remembered()}};
  host->finish(call, &result);
}

void answers(void*, tw_call* call, const tw_value* const*) {
  const tw_value item{TW_INT, 0, {remembered()}};
  for (int i = 0; i < 40; ++i) host->emit(call, &item);
  const tw_error error{"KeyError", "no more", nullptr, nullptr, nullptr, nullptr, nullptr};
  host->fail(call, &error);
}

void crash(void*, tw_call*, const tw_value* const*) { __builtin_trap(); }

void load(const tw_host* given, tw_call* loading) {
  host = given;
  const tw_function functions[] = {{"answer", nullptr, nullptr, 0, nullptr, answer},
                                   {"answers", nullptr, nullptr, TW_STREAM, nullptr, answers},
                                   {"crash", nullptr, nullptr, 0, nullptr, crash}};
  for (const tw_function& function : functions) host->define(loading, &function);
}

}  // namespace

const tw_plugin* tracewire_plugin() {
  static const tw_plugin plugin{TW_PLUGIN_ABI, "inside", load};
  return &plugin;
}
