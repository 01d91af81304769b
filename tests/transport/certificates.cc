#include "tests/transport/certificates.h"

#include <openssl/pem.h>
#include <openssl/x509v3.h>

namespace cr::transport {
namespace {

using File = std::unique_ptr<BIO, decltype(&BIO_free)>;

File Create(const std::string& path) { return {BIO_new_file(path.c_str(), "w"), BIO_free}; }

}  // namespace

struct Authority::Identity {
  // Signs itself if there is no issuer.
  Identity(const std::string& name, const Identity* issuer, int extension, const std::string& value,
           int days) {
    constexpr long kDay = 86400;
    if (issuer == nullptr) issuer = this;
    X509* const made = certificate.get();
    X509_set_version(made, X509_VERSION_3);
    X509_gmtime_adj(X509_getm_notBefore(made), -10 * kDay);
    X509_gmtime_adj(X509_getm_notAfter(made), days * kDay);
    X509_NAME_add_entry_by_txt(X509_get_subject_name(made), "CN", MBSTRING_ASC,
                               reinterpret_cast<const unsigned char*>(name.c_str()), -1, -1, 0);
    X509_set_issuer_name(made, X509_get_subject_name(issuer->certificate.get()));
    X509_set_pubkey(made, key.get());
    X509_EXTENSION* const added = X509V3_EXT_conf_nid(nullptr, nullptr, extension, value.c_str());
    CR_CHECK(added != nullptr && X509_add_ext(made, added, -1) == 1);
    X509_EXTENSION_free(added);
    CR_CHECK(X509_sign(made, issuer->key.get(), EVP_sha256()) > 0);
  }

  std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)> key{
      EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"), EVP_PKEY_free};
  std::unique_ptr<X509, decltype(&X509_free)> certificate{X509_new(), X509_free};
};

Authority::Authority()
    : own_(std::make_shared<Identity>("authority", nullptr, NID_basic_constraints, "CA:TRUE", 1)) {
  CR_CHECK(PEM_write_bio_X509(Create(file()).get(), own_->certificate.get()) == 1);
}

Tls::Files Authority::Issue(const std::string& names, int days) {
  const std::string name = fmt::format("process {}", ++issued_);
  const Identity identity(name, own_.get(), NID_subject_alt_name, names, days);
  Tls::Files files{dir_ / (name + ".pem"), dir_ / (name + ".key"), file()};
  CR_CHECK(PEM_write_bio_X509(Create(files.certificate).get(), identity.certificate.get()) == 1);
  CR_CHECK(PEM_write_bio_PrivateKey(Create(files.key).get(), identity.key.get(), nullptr, nullptr,
                                    0, nullptr, nullptr) == 1);
  return files;
}

}  // namespace cr::transport
