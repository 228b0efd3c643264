//! The clients file.

use std::{collections::HashMap, sync::Arc};

use anyhow::{Context, anyhow, bail, ensure};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use toml::Spanned;

use super::Caller;
use crate::ledger::NamespaceId;

/// One credential, and what it allows. Entries may share a name, as they do during a rotation.
#[derive(Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct ClientEntry {
    pub name: String,
    pub token_sha256: Option<String>,
    /// A DNS name or URI in the client's certificate.
    pub certificate: Option<String>,
    /// `*` stands for all.
    pub namespaces: Vec<String>,
    #[serde(default)]
    pub admin: bool,
}

impl ClientEntry {
    /// Gives the entry a new token, and returns the token. Tokens are too random to need a slow
    /// hash.
    pub fn make_token(&mut self) -> String {
        let token = format!("semel_{}", BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>()));
        self.token_sha256 = Some(hex::encode(Sha256::digest(&token)));
        token
    }

    /// Text that can be added to the end of any clients file.
    pub fn to_toml(&self) -> String {
        format!("\n[[client]]\n{}", toml::to_string(self).expect("a flat table of strings"))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    client: Vec<Spanned<ClientEntry>>,
}

#[derive(Debug, Default)]
pub struct Clients {
    by_token_hash: foldhash::HashMap<[u8; 32], Arc<Caller>>,
    by_certificate: HashMap<String, Arc<Caller>>,
}

impl Clients {
    /// An error gives a line's number and never its text, where a token may have been pasted.
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let line = |offset: usize| text.bytes().take(offset).filter(|b| *b == b'\n').count() + 1;
        let file: File = toml::from_str(text).map_err(|error: toml::de::Error| {
            let start = error.span().unwrap_or_default().start;
            anyhow!("line {}: {}", line(start), error.message())
        })?;
        ensure!(!file.client.is_empty(), "it has no [[client]]; `semel token` makes one");

        let mut clients = Self::default();
        for entry in file.client {
            let start = entry.span().start;
            clients.add(entry.into_inner()).with_context(|| format!("line {}", line(start)))?;
        }
        Ok(clients)
    }

    pub fn has_certificates(&self) -> bool {
        !self.by_certificate.is_empty()
    }

    fn add(&mut self, entry: ClientEntry) -> anyhow::Result<()> {
        let ClientEntry { name, token_sha256, certificate, namespaces, admin } = entry;
        ensure!(!name.trim().is_empty(), "`name` is blank");
        ensure!(!namespaces.is_empty(), r#"`namespaces` is empty; ["*"] allows them all"#);
        let namespaces = (!namespaces.iter().any(|namespace| namespace == "*"))
            .then(|| namespaces.iter().map(|namespace| NamespaceId::of(namespace)).collect());
        let caller = Arc::new(Caller { name, namespaces, admin });

        let earlier = match (token_sha256, certificate) {
            (Some(digits), None) => {
                let mut hash = [0; 32];
                ensure!(
                    hex::decode_to_slice(digits, &mut hash).is_ok(),
                    "`token_sha256` must be the 64 hex digits of the token's hash, not the token"
                );
                self.by_token_hash.insert(hash, caller)
            }
            (None, Some(certificate)) => self.by_certificate.insert(certificate, caller),
            _ => bail!("a client needs exactly one of `token_sha256` and `certificate`"),
        };
        match earlier {
            Some(earlier) => bail!("this credential already belongs to {:?}", earlier.name),
            None => Ok(()),
        }
    }

    /// Only hashes are compared, so timing says nothing about a token.
    pub(super) fn with_token(&self, token: &[u8]) -> Option<Arc<Caller>> {
        self.by_token_hash.get(&<[u8; 32]>::from(Sha256::digest(token))).cloned()
    }

    pub(super) fn with_certificate(&self, names: &[String]) -> Option<Arc<Caller>> {
        names.iter().find_map(|name| self.by_certificate.get(name)).cloned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(name: &str, namespace: &str) -> ClientEntry {
        ClientEntry { name: name.into(), namespaces: vec![namespace.into()], ..Default::default() }
    }

    #[test]
    fn entries_that_were_made_parse_as_people_save_them() {
        let (mut shop, mut staff) = (entry("a \"shop\"", "live"), entry("staff", "*"));
        staff.admin = true;
        let (shop_token, staff_token) = (shop.make_token(), staff.make_token());
        let text = format!("\u{feff}{}{}", shop.to_toml(), staff.to_toml()).replace('\n', "\r\n");
        let clients = Clients::parse(&text).unwrap();

        let shop = clients.with_token(shop_token.as_bytes()).unwrap();
        assert_eq!((shop.name(), shop.is_admin()), ("a \"shop\"", false));
        assert!(shop.may_use(NamespaceId::of("live")) && !shop.may_use(NamespaceId::of("test")));
        let staff = clients.with_token(staff_token.as_bytes()).unwrap();
        assert!(staff.is_admin() && staff.may_use(NamespaceId::of("test")));
        assert!(clients.with_token(b"semel_other").is_none());
    }

    #[test]
    fn mistakes_are_named_without_showing_a_token() {
        let start = "# Clients\n[[client]]\nname = 'a'\nnamespaces = ['*']\n";
        let twice = format!("certificate = 'a.example'\n{start}certificate = 'a.example'");
        for (rest, cause) in [
            ("token_sha256 = 'semel_secret'", "line 2: `token_sha256` must be"),
            ("token = 'semel_secret'", "line 5: unknown field `token`"),
            ("token_sha256 = semel_secret", "line 5: "),
            ("", "line 2: a client needs exactly one of"),
            (&twice, "line 7: this credential already belongs to \"a\""),
        ] {
            let error = format!("{:#}", Clients::parse(&format!("{start}{rest}")).unwrap_err());
            assert!(error.starts_with(cause) && !error.contains("semel_secret"), "{error}");
        }
        assert!(Clients::parse("").unwrap_err().to_string().contains("no [[client]]"));
    }
}
