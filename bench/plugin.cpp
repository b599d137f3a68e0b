// The native side of the benchmarks.
#include <tracewire/plugin.hpp>

TRACEWIRE_PLUGIN(native, m) {
  m.def(
      "add", [](std::int64_t a, std::int64_t b) { return a + b; }, "a", "b");
  m.def(
      "size", [](const tracewire::TensorView<const float>& tensor) { return tensor.size(); },
      "tensor");
}
