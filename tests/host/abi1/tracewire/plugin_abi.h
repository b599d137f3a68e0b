/* tracewire/plugin_abi.h: all that passes between a plugin and the process that loads it.
 *
 * A plugin exports tracewire_plugin() and needs no library. C++ plugins use tracewire/plugin.hpp,
 * which is written on this. A later version only adds members at the end of these structs; the
 * plugin's `abi` tells the loader which it has. No exception may leave a function named here, and a
 * view that is passed to one lasts only until it returns, unless that function says otherwise.
 */
#ifndef TRACEWIRE_PLUGIN_ABI_H
#define TRACEWIRE_PLUGIN_ABI_H

/* NOLINTBEGIN(modernize-*): this header is C. */
#include <tracewire/value.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TW_PLUGIN_ABI 1

/* One run of a function, or of the plugin's `load`. Valid until that returns. */
typedef struct tw_call tw_call;

/* Every member may be null. */
typedef struct tw_error {
  const char* kind;
  const char* message;
  /* Any keys of an error frame. One with an `id` is passing through, and only gains frames. */
  const tw_value* frame;
  /* A living C++ exception, whose throw site gives the stack. Else the stack is the caller's. */
  const void* exception;
  /* Its std::type_info, which gives the kind and bases unless a kind is given. */
  const void* type;
  const struct tw_error* cause;
  const struct tw_error* context; /* What was being handled when it was thrown. */
} tw_error;

enum { TW_STREAM = 1, TW_UNINTERRUPTIBLE = 2 };

typedef struct tw_function {
  const char* name; /* Without the plugin's. */
  const char* doc;  /* May be null. */
  /* A map with `parameters` and `returns`, as in a description. Null stands for `(*args)`. */
  const tw_value* signature;
  uint32_t flags;
  void* self;
  /* `arguments` has one checked value for each parameter, valid until this returns: null for one
   * that was left out, a tuple for a variadic one, a map for the other keywords. */
  void (*run)(void* self, tw_call* call, const tw_value* const* arguments);
} tw_function;

/* Lasts as long as the process. Any thread may use it, for a call that has not returned. */
typedef struct tw_host {
  uint32_t abi;
  /* Only with the call that `load` was given. */
  void (*define)(tw_call* loading, const tw_function* function);

  /* The first of these two ends the call. A function that calls neither returns nil. */
  void (*finish)(tw_call* call, const tw_value* result);
  void (*fail)(tw_call* call, const tw_error* error);
  /* A stream's next item. Waits until another is wanted, and gives 0 if none ever will be. */
  int (*emit)(tw_call* call, const tw_value* item);
  /* Whether the caller gave up or ran out of time. */
  int (*stop_requested)(tw_call* call);

  /* These three reply before they return. */
  /* Calls any function, with a list and a map; either may be null. */
  void (*call)(const char* name, size_t name_size, const tw_value* args, const tw_value* kwargs,
               tw_reply reply);
  /* Replies with the error's whole frame, which is what a callback must reply with. */
  void (*describe)(const tw_error* error, tw_reply reply);
  /* Replies with a string: why `value` does not fit `type`, to follow its name. Empty if it fits.
   */
  void (*check)(const tw_value* type, const tw_value* value, tw_reply reply);

  /* For a living C++ exception: a pointer to the std::exception_ptr of the one that was being
   * handled when it was thrown, valid for as long as it lives. Null if there was none. */
  const void* (*context_of)(const void* exception);
} tw_host;

typedef struct tw_plugin {
  uint32_t abi; /* TW_PLUGIN_ABI */
  const char* name;
  /* Defines the functions, or fails. */
  void (*load)(const tw_host* host, tw_call* loading);
} tw_plugin;

__attribute__((visibility("default"))) const tw_plugin* tracewire_plugin(void);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif
