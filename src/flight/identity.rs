//! Who is calling, and whether they may.
//!
//! A client has an identity if it sends back something that the server gave it: the bearer token from a
//! handshake, or a cookie. A connection is no identity, since proxies share them and drivers reopen them.
//! The handshake's token holds the client's id beside its password, so the server need not remember it.

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use subtle::ConstantTimeEq;
use tonic::metadata::{AsciiMetadataValue, MetadataMap};
use tonic::{Response, Status};

use super::expiring::Id;

const COOKIE: &str = "synopsis_session=";
const ISSUED: &str = "synopsis-session.";
/// Go's clients leave the padding out.
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

pub(super) struct Gate {
    token: Option<String>,
    /// The high bits of every id that this run of the server issues.
    run: u32,
}

impl Gate {
    pub fn new(token: Option<String>) -> Self {
        Self { token, run: rand::random() }
    }

    /// Refuses a call without the token. Gives the caller's identity, if it keeps one.
    pub fn admit(&self, headers: &MetadataMap) -> Result<Option<Id>, Status> {
        let authorization = headers.get("authorization").and_then(|value| value.to_str().ok());
        let (password, id) = authorization.and_then(credentials).unwrap_or_default();
        match &self.token {
            Some(token) if !bool::from(token.as_bytes().ct_eq(&password)) => Err(Status::unauthenticated(
                "the token is missing or wrong. Send the server's token as a bearer token, or as the password",
            )),
            _ => Ok(id.or_else(|| cookie(headers))),
        }
    }

    /// Whether the id is from this run of the server.
    pub fn issued(&self, id: Id) -> bool {
        id >> 96 == Id::from(self.run)
    }

    /// Answers an admitted handshake with a token for a new identity.
    pub fn with_bearer<T>(&self, message: T) -> Response<T> {
        let password = BASE64.encode(self.token.as_deref().unwrap_or_default());
        with_header(message, "authorization", format!("Bearer {ISSUED}{:x}.{password}", self.new_id()))
    }

    pub fn new_id(&self) -> Id {
        Id::from(self.run) << 96 | rand::random::<Id>() >> 32
    }
}

/// Offers an identity to a client that has none.
pub(super) fn with_cookie<T>(message: T, id: Id) -> Response<T> {
    with_header(message, "set-cookie", format!("{COOKIE}{id:x}"))
}

fn with_header<T>(message: T, name: &'static str, value: String) -> Response<T> {
    let mut response = Response::new(message);
    let value = AsciiMetadataValue::try_from(value).expect("hex and base64 are valid in a header");
    response.metadata_mut().insert(name, value);
    response
}

/// The password in an `authorization` header, and the id if a handshake issued it.
fn credentials(header: &str) -> Option<(Vec<u8>, Option<Id>)> {
    let (scheme, value) = header.split_once(' ')?;
    let value = value.trim();
    if scheme.eq_ignore_ascii_case("basic") {
        let pair = BASE64.decode(value).ok()?;
        return Some((pair.splitn(2, |&byte| byte == b':').nth(1)?.to_vec(), None));
    }
    if !scheme.eq_ignore_ascii_case("bearer") {
        return None;
    }
    Some(match value.strip_prefix(ISSUED).and_then(|issued| issued.split_once('.')) {
        Some((id, password)) => (BASE64.decode(password).ok()?, Some(Id::from_str_radix(id, 16).ok()?)),
        None => (value.into(), None),
    })
}

fn cookie(headers: &MetadataMap) -> Option<Id> {
    let lines = headers.get_all("cookie").into_iter().filter_map(|line| line.to_str().ok());
    let id = lines.flat_map(|line| line.split(';')).find_map(|cookie| cookie.trim().strip_prefix(COOKIE))?;
    Id::from_str_radix(id, 16).ok()
}
