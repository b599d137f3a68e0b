/* A plugin on the bare ABI. ABI and BROKEN_BY make the variants that the loader must refuse. */
#include <tracewire/plugin_abi.h>

#ifndef ABI
#define ABI TW_PLUGIN_ABI
#endif
#ifndef BROKEN_BY
#define BROKEN_BY
#endif

void absent_function(void);

static const tw_host* host;

static void sum(void* self, tw_call* call, const tw_value* const* arguments) {
  const tw_value* numbers = arguments[0];
  tw_value total = {TW_INT, 0, {0}};
  (void)self;
  for (uint32_t i = 0; i < numbers->size; ++i) {
    if (numbers->as.items[i].kind != TW_INT) {
      const tw_error error = {.kind = "KeyError", .message = "only ints can be summed"};
      host->fail(call, &error);
      return;
    }
    total.as.integer += numbers->as.items[i].as.integer;
  }
  host->finish(call, &total);
}

static void each(void* self, tw_call* call, const tw_value* const* arguments) {
  (void)self;
  for (uint32_t i = 0; i < arguments[0]->size; ++i)
    if (!host->emit(call, &arguments[0]->as.items[i])) return;
}

static void load(const tw_host* given, tw_call* loading) {
  host = given;
  host->define(loading, &(tw_function){.name = "sum", .run = sum});
  host->define(loading, &(tw_function){.name = "each", .flags = TW_STREAM, .run = each});
  BROKEN_BY;
}

const tw_plugin* tracewire_plugin(void) {
  static const tw_plugin plugin = {ABI, "plain", load};
  return &plugin;
}
