//! A certificate authority for tests, and certificates for loopback.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

/// PEM files: an authority, and a certificate for 127.0.0.1 that serves for servers and clients alike.
pub struct Certificates {
    folder: TempDir,
}

impl Default for Certificates {
    fn default() -> Self {
        let certificates = Self { folder: tempfile::tempdir().unwrap() };
        certificates.replace();
        certificates
    }
}

impl Certificates {
    /// Overwrites the files with a new authority, and a certificate from it.
    pub fn replace(&self) {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "Test authority");
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let certificate =
            CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &authority).unwrap();
        for (path, pem) in
            [(self.ca(), authority.pem()), (self.certificate(), certificate.pem()), (self.key(), key.serialize_pem())]
        {
            std::fs::write(path, pem).unwrap();
        }
    }

    fn path(&self, name: &str) -> String {
        self.folder.path().join(name).to_str().unwrap().to_owned()
    }

    /// The authority's file.
    pub fn ca(&self) -> String {
        self.path("ca.pem")
    }

    /// The certificate's file.
    pub fn certificate(&self) -> String {
        self.path("certificate.pem")
    }

    /// Its key's file.
    pub fn key(&self) -> String {
        self.path("key.pem")
    }
}
