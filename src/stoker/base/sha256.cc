#include "stoker/base/sha256.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>

#include "stoker/base/error.h"

namespace stoker {
namespace {

void require_libcrypto(bool succeeded) {
  if (!succeeded) {
    throw Error("OpenSSL's libcrypto refuses to work. Check OPENSSL_CONF and OPENSSL_MODULES.");
  }
}

}  // namespace

Digest sha256(ByteView bytes) {
  Digest digest;
  require_libcrypto(
      EVP_Digest(bytes.data(), bytes.size(), digest.data(), nullptr, EVP_sha256(), nullptr) == 1);
  return digest;
}

void Sha256::Free::operator()(evp_md_ctx_st* state) const { EVP_MD_CTX_free(state); }

Sha256::Sha256() : state_(EVP_MD_CTX_new()) {
  require_libcrypto(state_ && EVP_DigestInit_ex(state_.get(), EVP_sha256(), nullptr) == 1);
}

void Sha256::add(ByteView bytes) {
  require_libcrypto(EVP_DigestUpdate(state_.get(), bytes.data(), bytes.size()) == 1);
}

Digest Sha256::finish() const {
  const std::unique_ptr<evp_md_ctx_st, Free> copy(EVP_MD_CTX_new());
  Digest digest;
  require_libcrypto(copy && EVP_MD_CTX_copy_ex(copy.get(), state_.get()) == 1 &&
                    EVP_DigestFinal_ex(copy.get(), digest.data(), nullptr) == 1);
  return digest;
}

Digest hmac_sha256(ByteView key, ByteView message) {
  Digest digest;
  // To libcrypto a null key is not an empty one.
  const void* key_data = key.empty() ? static_cast<const void*>("") : key.data();
  require_libcrypto(HMAC(EVP_sha256(), key_data, static_cast<int>(key.size()), message.data(),
                         message.size(), digest.data(), nullptr) != nullptr);
  return digest;
}

bool equal_in_constant_time(ByteView a, ByteView b) {
  return a.size() == b.size() && CRYPTO_memcmp(a.data(), b.data(), a.size()) == 0;
}

Digest secret_random_bytes() {
  Digest bytes;
  require_libcrypto(RAND_bytes(bytes.data(), static_cast<int>(bytes.size())) == 1);
  return bytes;
}

std::string to_hex(ByteView bytes) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text;
  for (const uint8_t byte : bytes) {
    text += kDigits[byte >> 4];
    text += kDigits[byte & 15];
  }
  return text;
}

}  // namespace stoker
