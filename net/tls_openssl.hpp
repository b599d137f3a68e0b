// net/tls_openssl.hpp: what the files that call OpenSSL share.
//
// The library is not linked, but loaded by require_tls(), which has to come before any call: merely
// mapping it would cost memory in every daemon and client that never speaks TLS.
#pragma once

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <algorithm>
#include <memory>
#include <string>
#include <system_error>

#include "net/sha256.hpp"

// A function that is used and missing here is an error when linking.
// clang-format off
#define TRACEWIRE_EACH_OPENSSL_FUNCTION(F) \
  F(ASN1_TIME_set_string_X509) F(BIO_clear_flags) F(BIO_ctrl) F(BIO_free) F(BIO_get_data) \
  F(BIO_get_new_index) F(BIO_meth_new) F(BIO_meth_set_ctrl) F(BIO_meth_set_read) \
  F(BIO_meth_set_write) F(BIO_new) F(BIO_new_file) F(BIO_new_mem_buf) F(BIO_s_mem) \
  F(BIO_set_data) F(BIO_set_flags) F(BIO_set_init) F(BN_free) F(BN_new) F(BN_rand) \
  F(BN_to_ASN1_INTEGER) F(ERR_clear_error) F(ERR_get_error) F(ERR_reason_error_string) \
  F(EVP_PKEY_Q_keygen) F(EVP_PKEY_free) F(EVP_sha256) F(OPENSSL_init_ssl) \
  F(PEM_read_bio_PrivateKey) F(PEM_read_bio_X509) F(PEM_write_bio_PrivateKey) \
  F(PEM_write_bio_X509) F(SSL_CTX_check_private_key) F(SSL_CTX_ctrl) F(SSL_CTX_free) \
  F(SSL_CTX_load_verify_file) F(SSL_CTX_new) F(SSL_CTX_set_default_passwd_cb) \
  F(SSL_CTX_set_default_read_buffer_len) F(SSL_CTX_set_num_tickets) F(SSL_CTX_set_options) \
  F(SSL_CTX_use_PrivateKey_file) F(SSL_CTX_use_certificate_chain_file) F(SSL_ctrl) \
  F(SSL_do_handshake) F(SSL_free) F(SSL_get0_param) F(SSL_get0_peer_certificate) \
  F(SSL_get_error) F(SSL_get_shutdown) F(SSL_get_verify_result) F(SSL_has_pending) \
  F(SSL_is_server) F(SSL_new) F(SSL_read_ex) F(SSL_set1_host) F(SSL_set_accept_state) \
  F(SSL_set_bio) F(SSL_set_connect_state) F(SSL_set_hostflags) F(SSL_set_verify) F(SSL_shutdown) \
  F(SSL_write_ex) F(TLS_client_method) F(TLS_server_method) F(X509_NAME_add_entry_by_txt) \
  F(X509_VERIFY_PARAM_set1_ip_asc) F(X509_VERIFY_PARAM_set_flags) F(X509_free) \
  F(X509_get_serialNumber) F(X509_get_subject_name) F(X509_getm_notAfter) F(X509_getm_notBefore) \
  F(X509_new) F(X509_set_issuer_name) F(X509_set_pubkey) F(X509_set_version) F(X509_sign) \
  F(X509_verify_cert_error_string) F(i2d_X509)
// clang-format on

// Inside this namespace these pointers hide the functions of the same names, so calls read as
// usual.
namespace tracewire {
// NOLINTNEXTLINE(bugprone-macro-parentheses): a name that is being declared.
#define TRACEWIRE_DECLARE_POINTER(name) inline decltype(&::name) name = nullptr;
TRACEWIRE_EACH_OPENSSL_FUNCTION(TRACEWIRE_DECLARE_POINTER)
#undef TRACEWIRE_DECLARE_POINTER
}  // namespace tracewire

namespace tracewire::net {

template <auto& release>
struct Release {
  void operator()(auto* object) const { release(object); }
};
template <class T, auto& release>
using Owned = std::unique_ptr<T, Release<release>>;

// The first of this thread's errors, which is the cause of the rest. Clears them all.
inline std::string openssl_reason() {
  const unsigned long code = ERR_get_error();
  ERR_clear_error();
  if (ERR_SYSTEM_ERROR(code)) return std::generic_category().message(ERR_GET_REASON(code));
  const char* const reason = ERR_reason_error_string(code);
  return reason ? reason : "OpenSSL gave no reason";
}

inline std::string fingerprint_of(const X509* certificate) {
  std::string der(static_cast<std::size_t>(std::max(i2d_X509(certificate, nullptr), 0)), '\0');
  auto* end = reinterpret_cast<unsigned char*>(der.data());
  if (!der.empty()) i2d_X509(certificate, &end);
  return Sha256().add(der).hex();
}

}  // namespace tracewire::net
