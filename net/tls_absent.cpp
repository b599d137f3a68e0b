// net/tls.hpp for a build without OpenSSL: no stream can be made, so none is ever used.
#include "net/tls.hpp"

#include <cstdlib>

namespace tracewire::net {

struct TlsStream::State {};

void require_tls() {
  throw TlsError(TlsError::Kind::setup,
                 "this build of tracewire has no TLS (it was built with -Dtls=disabled); use "
                 "ssh:// or a build with OpenSSL");
}

TlsIdentity::TlsIdentity(const std::string& /*certificate*/, const std::string& /*key*/) {
  require_tls();
}
TlsStream::TlsStream(int /*socket*/, const TlsIdentity& /*identity*/) { require_tls(); }
TlsStream::TlsStream(int /*socket*/, const std::string& /*host*/, const TlsTrust& /*trust*/) {
  require_tls();
}
TlsStream::TlsStream(TlsStream&&) noexcept = default;
TlsStream& TlsStream::operator=(TlsStream&&) noexcept = default;
TlsStream::~TlsStream() = default;

bool TlsStream::handshake() { std::abort(); }
bool TlsStream::wants_write() const { std::abort(); }
ssize_t TlsStream::read(std::span<char> /*space*/) { std::abort(); }
ssize_t TlsStream::write(std::string_view /*bytes*/) { std::abort(); }
bool TlsStream::buffered() const { std::abort(); }
const std::string& TlsStream::failure() const { std::abort(); }
void TlsStream::finish() { std::abort(); }

}  // namespace tracewire::net
