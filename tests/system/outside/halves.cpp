// A user's plugin.
#include <tracewire/plugin.hpp>

#include <stdexcept>

static int half(int number) {
  if (number % 2 != 0) throw std::domain_error("it is odd");
  return number / 2;
}

TRACEWIRE_PLUGIN(halves, m) { m.def("half", half, "number"); }
