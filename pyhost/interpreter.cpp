#include "pyhost/object.hpp"

#include "pyhost/interpreter.hpp"

#include <fmt/core.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

namespace tracewire::pyhost {
namespace {

namespace fs = std::filesystem;

constexpr const char* prefix = TRACEWIRE_PYTHON_PREFIX;

std::string version() { return fmt::format("{}.{}", PY_MAJOR_VERSION, PY_MINOR_VERSION); }
std::string system_python() { return fmt::format("{}/bin/python{}", prefix, version()); }

[[noreturn]] void refuse(std::string_view why) {
  throw wire::Failure(Value::Map{{"kind", "RuntimeError"},
                                 {"message", wire::valid_utf8(why)},
                                 {"bases", Value::List{"Exception", "BaseException"}},
                                 {"id", wire::new_error_id()}});
}

void require(const PyStatus& status) {
  if (PyStatus_Exception(status))
    refuse(fmt::format("cannot start Python {} from {}: {}", version(), prefix,
                       status.err_msg ? status.err_msg : "it asked to exit"));
}

// What pyvenv.cfg gives as `version`, or as `version_info` where uv or virtualenv wrote it.
std::string version_in(std::istream& config) {
  for (std::string line; std::getline(config, line);) {
    std::erase_if(line, [](char c) { return c == ' ' || c == '\t' || c == '\r'; });
    if (line.starts_with("version=") || line.starts_with("version_info="))
      return line.substr(line.find('=') + 1);
  }
  return {};
}

std::string python_of(const fs::path& venv) {
  const std::string advice = fmt::format("make one with `{} -m venv DIR`", system_python());
  std::ifstream config(venv / "pyvenv.cfg");
  if (!config)
    refuse(fmt::format("{} is no virtual environment: cannot read its pyvenv.cfg: {}; {}",
                       venv.string(), std::generic_category().message(errno), advice));
  const std::string made_by = version_in(config);
  if (!made_by.empty() && !(made_by + ".").starts_with(version() + "."))
    refuse(fmt::format("the virtual environment {} is for Python {}, but handlers run in {}; {}",
                       venv.string(), made_by, version(), advice));
  return venv / "bin" / "python";
}

void initialize(const std::string& executable) {
  // They speak of some other Python, and would mislead `sys.executable` in a subprocess too.
  for (const char* name : {"PYTHONHOME", "PYTHONEXECUTABLE", "PYTHONPLATLIBDIR"}) unsetenv(name);

  PyPreConfig early;
  PyPreConfig_InitPythonConfig(&early);
  early.utf8_mode = 1;
  early.coerce_c_locale = 0;
  require(Py_PreInitialize(&early));

  PyConfig config;
  PyConfig_InitPythonConfig(&config);
  const std::unique_ptr<PyConfig, decltype(&PyConfig_Clear)> clear(&config, PyConfig_Clear);
  config.parse_argv = 0;
  config.install_signal_handlers = 0;
  config.faulthandler = 0;  // It would stand before the worker's own report of a crash.
  config.configure_c_stdio = 0;
  config.buffered_stdio = 0;  // What was printed before a crash is not lost.
  require(PyConfig_SetBytesString(&config, &config.stdio_encoding, "utf-8"));
  require(PyConfig_SetBytesString(&config, &config.stdio_errors, "backslashreplace"));
  // Left to itself, Python takes the standard library of whichever `python3` is first on PATH, or
  // of the one that made the venv. Only that of the library that we are linked with will do.
  require(PyConfig_SetBytesString(&config, &config.home, prefix));
  require(PyConfig_SetBytesString(&config, &config.executable, executable.c_str()));
  require(Py_InitializeFromConfig(&config));
}

}  // namespace

void start_interpreter(const Settings& settings) {
  std::error_code problem;
  const fs::path door = fs::absolute(settings.package, problem).lexically_normal() / "_worker/path";
  if (!fs::exists(door / "tracewire.py", problem))
    refuse(
        fmt::format("cannot start Python: the tracewire package is not in {}", settings.package));
  initialize(settings.venv.empty()
                 ? system_python()
                 : python_of(fs::absolute(settings.venv, problem).lexically_normal()));

  const PyRef entry(PyUnicode_DecodeFSDefault(door.c_str()));
  if (!entry || PyList_Insert(PySys_GetObject("path"), 0, entry.get()) < 0)
    refuse("cannot start Python: out of memory");
}

}  // namespace tracewire::pyhost
