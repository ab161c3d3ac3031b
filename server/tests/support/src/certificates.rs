use std::fs;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};

/// Writes an authority as `NAME.pem`, and what it signs as `HOLDER.pem` with `HOLDER.key`.
pub fn issue(directory: &Path, name: &str, holders: &[&str]) {
    let write = |file: String, kind: &str, der: &[u8]| {
        let lines = der.chunks(48).map(|line| BASE64_STANDARD.encode(line));
        let text = Vec::from_iter(lines).join("\n");
        let pem = format!("-----BEGIN {kind}-----\n{text}\n-----END {kind}-----\n");
        fs::write(directory.join(file), pem).unwrap();
    };
    let (mut authority, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, name);
    write(
        format!("{name}.pem"),
        "CERTIFICATE",
        authority.self_signed(&key).unwrap().der(),
    );
    let issuer = Issuer::new(authority, key);
    for holder in holders {
        let (params, key) = (
            CertificateParams::new(["127.0.0.1".into()]),
            KeyPair::generate().unwrap(),
        );
        let certificate = params.unwrap().signed_by(&key, &issuer).unwrap();
        write(format!("{holder}.pem"), "CERTIFICATE", certificate.der());
        write(format!("{holder}.key"), "PRIVATE KEY", &key.serialize_der());
    }
}
