// A native plugin. Build it with:
//   c++ -shared -fPIC -g kernels.cpp -o kernels.so $(pkg-config --cflags --libs tracewire-plugin)
#include <tracewire/plugin.hpp>

#include <stdexcept>
#include <vector>

namespace {

std::int64_t add(std::int64_t a, std::int64_t b) {
  std::int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) throw std::overflow_error("the sum needs over 64 bits");
  return sum;
}

double tap(std::size_t index) {
  static const std::vector<double> taps{0.25, 0.5, 0.25};
  return taps.at(index);
}

tracewire::Tensor<float, 2> scale(const tracewire::TensorView<const float, 2>& rows,
                                  const std::vector<float>& weights) {
  if (rows.shape(1) != static_cast<std::int64_t>(weights.size()))
    throw std::invalid_argument("there must be one weight for each column");
  auto scaled = rows.copy();
  for (std::size_t i = 0; i < scaled.size(); ++i) scaled[i] *= weights[i % weights.size()];
  return scaled;
}

}  // namespace

TRACEWIRE_PLUGIN(kernels, m) {
  m.def("add", add, "a", "b").doc("Adds two integers.");
  m.def("tap", tap, "index").doc("One of the filter's three taps.");
  m.def("scale", scale, "rows", "weights").doc("Multiplies each column by its weight.");
}
