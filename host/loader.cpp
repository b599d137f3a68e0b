#include "host/loader.hpp"

#include <cxxabi.h>
#include <dlfcn.h>
#include <fmt/core.h>
#include <link.h>

#include "host/hooks.hpp"
#include "host/names.hpp"
#include "host/native_error.hpp"
#include "host/native_function.hpp"
#include "host/symbolizer.hpp"

#include <cstring>
#include <filesystem>
#include <fstream>

namespace tracewire::host {
namespace {

using ElfHeader = ElfW(Ehdr);

[[noreturn]] void refuse(const std::string& path, std::string_view why) {
  throw wire::Failure(Value::Map{
      {"kind", "ImportError"},
      {"message", wire::valid_utf8(fmt::format("cannot load the plugin {}: {}", path, why))},
      {"bases", Value::List{"Exception", "BaseException"}},
      {"id", wire::new_error_id()}});
}

// An error of the plugin's own stays as it is, but for a note.
[[noreturn]] void refuse_with(const std::string& path, Value error) {
  Value notes = error["notes"];
  notes.append(wire::valid_utf8("while loading the plugin " + path));
  error.set("notes", std::move(notes));
  throw wire::Failure(std::move(error));
}

[[noreturn]] void refuse_for_current_exception(const std::string& path, const char* message,
                                               const std::string& host) {
  tw_error error{};
  error.message = message;
  error.exception = current_exception_address();
  error.type = abi::__cxa_current_exception_type();
  refuse_with(path, native_error(error, host, ""));
}

std::string machine_name(const ElfHeader& header) {
  switch (header.e_machine) {
    case EM_X86_64:
      return "x86-64";
    case EM_386:
      return "32-bit x86";
    case EM_AARCH64:
      return "aarch64";
    case EM_ARM:
      return "32-bit ARM";
    case EM_RISCV:
      return "RISC-V";
    default:
      return fmt::format("ELF machine {}", header.e_machine);
  }
}

// dlopen() says that a file for another machine does not exist, and dies of one that is cut short.
void check_header(const std::string& path) {
  ElfHeader header{};
  std::error_code no_file;
  const std::uintmax_t size = std::filesystem::file_size(path, no_file);
  if (no_file || !std::ifstream(path).read(reinterpret_cast<char*>(&header), sizeof header) ||
      std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
    return;
  Dl_info program{};
  dladdr(reinterpret_cast<void*>(&check_header), &program);
  const auto* own = static_cast<const ElfHeader*>(program.dli_fbase);
  if (own && header.e_machine != own->e_machine) {
    refuse(path, fmt::format("it is built for {}, but this machine is {}", machine_name(header),
                             machine_name(*own)));
  }
  const std::uintmax_t whole = header.e_shoff + std::uintmax_t{header.e_shnum} * header.e_shentsize;
  if (own && header.e_ident[EI_CLASS] == own->e_ident[EI_CLASS] && size < whole)
    refuse(path, fmt::format("the file is cut short: it has {} of its {} bytes", size, whole));
}

// With the symbol demangled, if one is missing.
std::string dlopen_problem(const std::string& file) {
  std::string text = dlerror();
  if (text.starts_with(file + ": ")) text.erase(0, file.size() + 2);
  constexpr std::string_view missing = "undefined symbol: ";
  const std::size_t at = text.find(std::string(missing) + "_Z");
  if (at == std::string::npos) return text;
  const std::string symbol = text.substr(at + missing.size());
  return fmt::format("{} ({})", text, type_name(symbol.substr(0, symbol.find(',')).c_str()));
}

void* open_library(const std::string& path, const std::string& host) {
  check_header(path);
  const std::string file = path.find('/') == std::string::npos ? "./" + path : path;
  // dlopen() is declared never to throw, but it runs the constructors of the plugin's globals.
  void* (*volatile const open)(const char*, int) = dlopen;
  void* library = nullptr;
  try {
    const ThrowScope scope(__builtin_frame_address(0));
    library = open(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  } catch (const std::exception& error) {
    refuse_for_current_exception(path, error.what(), host);
  } catch (...) {
    refuse_for_current_exception(path, nullptr, host);
  }
  if (!library) refuse(path, dlopen_problem(file));
  std::error_code gone;
  pin_own_module(std::filesystem::canonical(file, gone));
  return library;
}

const tw_plugin& entry_of(void* library, const std::string& path) {
  const auto entry =
      reinterpret_cast<decltype(&tracewire_plugin)>(dlsym(library, "tracewire_plugin"));
  if (!entry) refuse(path, "it exports no tracewire_plugin(); does it have a TRACEWIRE_PLUGIN?");
  const tw_plugin* plugin = entry();
  if (plugin && plugin->abi > TW_PLUGIN_ABI) {
    refuse(path, fmt::format("it needs version {} of the plugin ABI, and this tracewire has "
                             "version {}; update tracewire, or build with its headers",
                             plugin->abi, TW_PLUGIN_ABI));
  }
  if (!plugin || plugin->abi == 0 || !plugin->name || !*plugin->name || !plugin->load)
    refuse(path, "tracewire_plugin() must give an ABI version, a name and a load function");
  return *plugin;
}

}  // namespace

void load_plugin(const std::string& path, Server& server, Table& table) {
  record_throws();
  const tw_plugin& plugin = entry_of(open_library(path, server.host()), path);
  std::vector<std::unique_ptr<Function>> functions;
  try {
    functions = functions_of(plugin, server);
  } catch (const wire::Failure& failure) {
    refuse_with(path, failure.error());
  }
  for (auto& function : functions) table.add(std::move(function), path);
}

}  // namespace tracewire::host
