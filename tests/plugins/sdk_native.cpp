// What the C++ SDK's tests call. tests/handlers/sdk_python.py has the same echoes.
#include <tracewire/plugin.hpp>

#include "../sdk/echoed.hpp"

TRACEWIRE_PLUGIN(sdk_native, m) {
  echoed::each_type([&]<class T>(const std::string& name, const T&) {
    m.def(
        "echo_" + name, [](const T& value) { return value; }, "value");
  });
  m.def("at", [](std::size_t index) { return std::vector<int>{1, 2}.at(index); });
  m.def("lengths", [](const char* first, std::string_view second) {
    return std::pair(std::strlen(first), second.size());
  });
  m.def("scale_by_keyword", [](double gain) {
    return tracewire::call("sdk_python.scale", 2, tracewire::kw("gain", gain));
  });

  m.def(
      "add", [](int a, int b) { return a + b; }, "a", "b");
  m.def("fail", [](const std::string& message) { throw std::invalid_argument(message); });
  m.def("push", [](std::vector<int>& items, int item) {
    if (item < 0) throw std::invalid_argument("a negative item");
    items.push_back(item);
  });
  m.def("total", [](const std::map<std::string, std::vector<int>>& groups) {
    int sum = 0;
    for (const auto& [name, group] : groups)
      for (const int item : group) sum += item;
    return sum;
  });

  static std::function<int(int)> kept;
  m.def("keep_and_apply", [](const std::function<int(int)>& function, int value) {
    kept = function;
    return kept(value);
  });
  m.def("apply_kept", [](int value) { return kept(value); });
  m.def("count", [](tracewire::Writer<int>& writer, int stop) {
    for (int i = 0; i < stop; ++i) writer.write(i);
  });
}
