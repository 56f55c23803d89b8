//! The secrets that clients present, and the policy that each of them earns.

use std::fmt;
use std::str::FromStr;

use sha2::{Digest, Sha256};
use subtle::{ConditionallySelectable, ConstantTimeEq};

use crate::error::Denied;
use crate::session::Policy;

/// A client's secret: 16 to 256 printable ASCII characters, with no space. It is never displayed.
#[derive(Clone)]
pub struct Token(String);

impl Token {
    /// The secret itself.
    pub fn reveal(&self) -> &str {
        &self.0
    }

    /// Digests have one length, so comparing them does not show the length of a token.
    fn digest(&self) -> [u8; 32] {
        Sha256::digest(&self.0).into()
    }
}

impl FromStr for Token {
    type Err = InvalidToken;

    fn from_str(text: &str) -> Result<Self, InvalidToken> {
        let fits = (16..=256).contains(&text.len()) && text.bytes().all(|b| b.is_ascii_graphic());
        fits.then(|| Self(text.into())).ok_or(InvalidToken)
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}

/// Some text is not a [`Token`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a token is 16 to 256 printable ASCII characters, with no space")]
pub struct InvalidToken;

/// Whom a server lets in, and with what policy. The default lets nobody in.
///
/// A [`Policy`] converts to the tokens that give it to every client who presents none.
///
/// ```
/// use dagsync::net::{Grant, Token, Tokens};
/// use dagsync::Policy;
///
/// let token: Token = "b6f1c07d92a34e58".parse()?;
/// let mut tokens = Tokens::default();
/// tokens.insert(Some(&token), Grant::new("alice", Policy::default().push(true)));
///
/// assert!(tokens.grant(Some(&token))?.policy.push);
/// assert!(tokens.grant(None).is_err());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Default)]
pub struct Tokens {
    listed: Vec<([u8; 32], Grant)>,
    anonymous: Option<Grant>,
}

/// What a token is good for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Grant {
    /// What logs call its holder.
    pub user: Option<String>,
    /// What its holder may see and do.
    pub policy: Policy,
}

impl Grant {
    /// Gives `policy` to `user`.
    pub fn new(user: impl Into<String>, policy: Policy) -> Self {
        Self { user: Some(user.into()), policy }
    }
}

impl Tokens {
    /// Lets in the holders of `token`, or clients without one. Returns the grant that it replaces.
    pub fn insert(&mut self, token: Option<&Token>, grant: Grant) -> Option<Grant> {
        let Some(digest) = token.map(Token::digest) else { return self.anonymous.replace(grant) };
        match self.listed.binary_search_by_key(&digest, |(digest, _)| *digest) {
            Ok(index) => Some(std::mem::replace(&mut self.listed[index].1, grant)),
            Err(index) => {
                self.listed.insert(index, (digest, grant));
                None
            }
        }
    }

    /// What a client gets for `token`, which is compared with every listed one in constant time.
    ///
    /// A token that is not listed is refused even where none is needed, since it is a mistake.
    pub fn grant(&self, token: Option<&Token>) -> Result<&Grant, Denied> {
        let Some(presented) = token.map(Token::digest) else {
            return self.anonymous.as_ref().ok_or(Denied::NoToken);
        };
        let mut found = u32::MAX;
        for (index, (digest, _)) in (0..).zip(&self.listed) {
            found.conditional_assign(&index, digest.ct_eq(&presented));
        }
        match self.listed.get(found as usize) {
            Some((_, grant)) => Ok(grant),
            None if self.listed.is_empty() => Err(Denied::NeedlessToken),
            None => Err(Denied::Token),
        }
    }

    /// Every grant, in no particular order.
    pub fn grants(&self) -> impl Iterator<Item = &Grant> {
        self.listed.iter().map(|(_, grant)| grant).chain(&self.anonymous)
    }
}

impl From<Policy> for Tokens {
    fn from(policy: Policy) -> Self {
        Self { listed: Vec::new(), anonymous: Some(Grant { user: None, policy }) }
    }
}

impl fmt::Debug for Tokens {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.grants()).finish()
    }
}
