// What every variant shares: it offers the kernel that it is linked with as the function `run`.
#include <tracewire/plugin.hpp>

#include <algorithm>
#include <stdexcept>

// Adds a × b to c. Each is n × n, row by row.
void multiply(const float* a, const float* b, float* c, int n);

namespace {

using Matrix = tracewire::TensorView<const float, 2>;

tracewire::Tensor<float, 2> run(const Matrix& a, const Matrix& b) {
  const std::int64_t n = a.shape(0);
  if (a.shape(1) != n || b.shape(0) != n || b.shape(1) != n)
    throw std::invalid_argument("the matrices must be square, and of one size");
  auto c = a.copy();
  std::fill_n(c.data(), c.size(), 0.0F);
  multiply(a.data(), b.data(), c.data(), static_cast<int>(n));
  return c;
}

}  // namespace

TRACEWIRE_PLUGIN(matmul, m) { m.def("run", run, "a", "b").doc("The product of two matrices."); }
