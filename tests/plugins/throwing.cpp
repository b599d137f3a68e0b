// Throws standard and custom exceptions, for tests of how they look from Python.
#include <tracewire/plugin.hpp>

#include <cerrno>
#include <exception>
#include <new>
#include <stdexcept>
#include <string>
#include <system_error>
#include <vector>

namespace npu {

struct Stall : std::out_of_range {
  using std::out_of_range::out_of_range;
};

}  // namespace npu

namespace {

void fail(const std::string& how) {
  if (how == "out_of_range") (void)std::vector<int>().at(3);
  if (how == "invalid_argument") throw std::invalid_argument("no such mode");
  if (how == "bad_alloc") throw std::bad_alloc();
  if (how == "system_error") throw std::system_error(ENODEV, std::generic_category(), "open");
  throw npu::Stall("the queue stalled");
}

void nested() {
  try {
    fail("invalid_argument");
  } catch (...) {
    std::throw_with_nested(std::runtime_error("cannot configure"));
  }
}

}  // namespace

TRACEWIRE_PLUGIN(throwing, m) {
  m.def("fail", fail, "how");
  m.def("nested", nested);
  m.def("unrecorded", [] { std::rethrow_exception(std::make_exception_ptr(npu::Stall("late"))); });
  m.def("forward", [](const std::string& name, const std::string& argument) {
    tracewire::call<void>(name, argument);
  });
}
