// The command line. CLI11 is slow to compile, so nothing else is here.
#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "daemon/settings.hpp"

namespace tracewire::daemon {

Flags parse_flags(int argc, char** argv) {
  Flags flags;
  CLI::App app("Serves Python and C++ functions, and sends their errors back whole.", "tracewired");
  app.get_formatter()->column_width(28);
  const auto option = [&app](const char* name, auto& target, const char* type, const char* help) {
    return app.add_option(name, target, help)->type_name(type)->allow_extra_args(false);
  };
  app.set_version_flag("--version", "tracewired " TRACEWIRE_VERSION);
  option("--listen", flags.listen, "URL",
         "tcp://HOST:PORT or unix://PATH (default tcp://127.0.0.1:7411)");
  app.add_flag("--insecure", flags.insecure, "Allow plain TCP beyond loopback");
  option("--python", flags.service.python, "FILE", "Serve a Python file's functions");
  option("--python-venv", flags.service.venv, "DIR", "Give the Python files this venv's packages");
  option("--plugin", flags.service.plugins, "FILE", "Serve a native plugin's functions");
  option("--inline-plugin", flags.inline_plugins, "FILE",
         "Run a trusted plugin that never blocks inside the daemon");
  option("--upstream", flags.upstreams, "NAME=URL", "Serve another daemon's functions as NAME/...");
  app.add_flag("--allow-upload", flags.allow_upload, "Let clients move files and run their code");
  option("--state-dir", flags.state_dir, "DIR", "Keep keys, tokens, files and deployed code here");
  option("--config", flags.config, "FILE", "Read services and limits from a TOML file");
  app.add_flag("--check", flags.check, "Read the config, load every service, and exit");
  option("--error-detail", flags.error_detail, "LEVEL",
         "message, trace, source (default) or locals");
  option("--name", flags.name, "HOST", "What this board is called in tracebacks");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    std::exit(app.exit(error) == 0 ? 0 : 2);
  }
  return flags;
}

}  // namespace tracewire::daemon
