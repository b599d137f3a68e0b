#include "client/cpp/dial.hpp"

#include <fmt/core.h>
#include <tracewire/error.hpp>

#include "wire/error.hpp"

namespace tracewire::sdk {
namespace {

Value await_hello(Link& link, const DialOptions& options, Time deadline) {
  Value::Map greeting{{"version", wire::protocol_version}};
  if (options.workspace) greeting.emplace_back("workspace", *options.workspace);
  const Value arguments = Value::List{Value::List{Value(greeting)}, Value::Map{}};
  const wire::Id id = link.endpoint().request("tw.hello", wire::encode(arguments));
  while (true) {
    link.flush();
    pollfd ready{link.fd(), static_cast<short>(POLLIN | (link.congested() ? POLLOUT : 0)), 0};
    if (!wait_for({&ready, 1}, deadline) || Clock::now() > deadline)
      throw TransportError("the server accepted the connection, but did not answer in time");
    link.receive();
    while (const auto event = link.next()) {
      if (const auto* goodbye = std::get_if<wire::Goodbye>(&*event)) {
        if (goodbye->kind != "tracewire.Overloaded") throw TransportError(reason_of(*goodbye));
        throw wire::Failure(wire::own_error("Overloaded", goodbye->message));
      }
      const auto* answer = std::get_if<wire::Answer>(&*event);
      if (!answer || answer->id != id) continue;
      if (!answer->error.empty()) {
        const Value error = wire::decode_error(answer->error.bytes());
        if (error["kind"].text() != "tracewire.RemoteError") throw wire::Failure(error);
        throw TransportError("the server refused the hello: " + excerpt(error["message"].text()));
      }
      try {
        return wire::decode(answer->result.bytes());
      } catch (const wire::Failure& failure) {
        throw TransportError("the answer to the hello cannot be read: " + excerpt(failure.what()));
      }
    }
  }
}

}  // namespace

Dialer::Dialer(std::string_view url, DialOptions options)
    : url_(wire::Url::parse(url)), options_(std::move(options)) {}

std::shared_ptr<Link> Dialer::connect(Time deadline) const {
  auto link = std::make_shared<Link>(dial(url_, deadline));
  Value hello = await_hello(*link, options_, deadline);
  if (hello["version"].integer() != wire::protocol_version)
    throw TransportError(fmt::format("the server does not speak version {} of tracewire's protocol",
                                     wire::protocol_version));
  link->set_hello(std::move(hello));
  return link;
}

}  // namespace tracewire::sdk
