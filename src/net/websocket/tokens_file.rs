//! The file in which people list tokens.

use crate::format::Pattern;
use crate::net::{Grant, Token, Tokens};
use crate::session::Policy;

/// Why some text is not a list of [`Tokens`]. It quotes nothing, since any word may be a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}{cause}", line.map(|line| format!("line {line}: ")).unwrap_or_default())]
pub struct InvalidTokens {
    line: Option<usize>,
    cause: String,
}

const FORM: &str = "expected USER TOKEN --expose PATTERN [--allow push,force,delete,partial]";

impl Tokens {
    /// Reads one line for each token, with a shell's quotes and `#` comments:
    ///
    /// ```text
    /// alice   7c1d5e0a9b3f4a62   --expose 'alice/*' --expose 'public/*' --allow push
    /// anyone  -                  --expose 'public/*'   # clients without a token
    /// ```
    ///
    /// A line sets the exposed names and the permissions. The rest of its policy is that of `base`.
    pub fn parse(text: &str, base: &Policy) -> Result<Self, InvalidTokens> {
        let (mut tokens, mut empty) = (Self::default(), true);
        let lines = text.trim_start_matches('\u{feff}').lines().flat_map(|it| it.split('\r'));
        for (line, text) in (1..).zip(lines) {
            let invalid = |cause| InvalidTokens { line: Some(line), cause };
            let Some((token, grant)) = parse_line(text, base).map_err(invalid)? else { continue };
            if tokens.insert(token.as_ref(), grant).is_some() {
                return Err(invalid("an earlier line has the same token".into()));
            }
            empty = false;
        }
        match empty {
            true => Err(InvalidTokens { line: None, cause: format!("it lists no token; {FORM}") }),
            false => Ok(tokens),
        }
    }
}

fn parse_line(text: &str, base: &Policy) -> Result<Option<(Option<Token>, Grant)>, String> {
    let words = shlex::split(text.trim()).ok_or("a quote is not closed")?;
    if words.iter().any(|word| word.starts_with(['‘', '’', '“', '”', '„', '–', '—']))
    {
        return Err("it has a curly quote or a long dash; type plain ones".into());
    }
    let (user, token, options) = match &words[..] {
        [] => return Ok(None),
        [user, token, options @ ..] if !["--expose", "--allow"].contains(&name_of(token)) => {
            (user, token, options)
        }
        _ => return Err(FORM.into()),
    };
    let token = (token != "-").then(|| token.parse::<Token>()).transpose();
    let token = token.map_err(|error| format!("the second word is no token: {error}"))?;

    let mut policy = base.clone().push(false).force(false).delete(false).partial(false);
    let (mut patterns, mut options) = (Vec::new(), options.iter());
    while let Some(option) = options.next() {
        let attached = option.split_once('=').map(|(_, value)| value);
        let value = attached.or_else(|| options.next().map(String::as_str));
        match (name_of(option), value.filter(|value| !value.starts_with("--"))) {
            ("--expose", Some(pattern)) => patterns.push(parse_pattern(pattern)?),
            ("--allow", Some(list)) => list.split(',').try_for_each(|it| allow(&mut policy, it))?,
            _ => return Err(FORM.into()),
        }
    }
    if patterns.is_empty() {
        return Err("it needs --expose PATTERN; '*' stands for every name".into());
    } else if (policy.force || policy.delete || policy.partial) && !policy.push {
        return Err("--allow force, delete and partial need --allow push".into());
    }
    Ok(Some((token, Grant::new(user, policy.expose(patterns.into_iter().collect())))))
}

fn name_of(option: &str) -> &str {
    option.split_once('=').map_or(option, |(name, _)| name)
}

fn parse_pattern(text: &str) -> Result<Pattern, String> {
    // Such a pattern is valid, but whoever writes it means a glob or a list.
    if text.strip_suffix('*').unwrap_or(text).contains('*') {
        return Err("a * can only end a pattern; give each pattern its own --expose".into());
    }
    Pattern::new(text).map_err(|error| error.to_string())
}

fn allow(policy: &mut Policy, permission: &str) -> Result<(), &'static str> {
    *match permission {
        "push" => &mut policy.push,
        "force" => &mut policy.force,
        "delete" => &mut policy.delete,
        "partial" => &mut policy.partial,
        _ => return Err("--allow takes push, force, delete or partial, joined by commas alone"),
    } = true;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &str = "q+Zx/81mK0aVn3Tt7w==";

    fn parse(text: &str) -> Result<Tokens, InvalidTokens> {
        Tokens::parse(&text.replace("SECRET", SECRET), &Policy::default().push(true).force(true))
    }

    #[test]
    fn a_line_gives_just_what_it_says_however_it_is_typed() {
        let tokens = parse(
            "\u{feff}# Alice's laptop\r\n\r\n  alice\tSECRET --expose='my notes/*' --allow push,delete \
             --expose \"b\" # since May \ranyone - --expose public/*",
        )
        .unwrap();
        let Grant { user, policy } = tokens.grant(Some(&SECRET.parse().unwrap())).unwrap();
        assert_eq!(user.as_deref(), Some("alice"));
        assert_eq!(format!("{:?}", policy.expose), r#"["my notes/*", "b"]"#);
        assert_eq!([policy.push, policy.force, policy.delete], [true, false, true]);
        assert!(!tokens.grant(None).unwrap().policy.push);
        assert!(tokens.grant(Some(&SECRET[1..].parse().unwrap())).is_err());
    }

    #[test]
    fn a_mistake_is_named_without_showing_the_token() {
        for (text, cause) in [
            ("# nothing", "lists no token"),
            ("SECRET", "line 1: expected USER TOKEN"),
            ("SECRET --expose=some/long/prefix/*", "expected USER TOKEN"),
            ("SECRET alice --expose a", "second word is no token"),
            ("a SECRET", "needs --expose"),
            ("a SECRET --expose", "expected USER TOKEN"),
            ("a SECRET --expose --allow", "expected USER TOKEN"),
            ("a SECRET --expose a SECRET", "expected USER TOKEN"),
            ("a SECRET --expose 'a", "not closed"),
            ("a SECRET --expose ‘a/*’", "curly quote"),
            ("a SECRET --expose a/*,b/*", "its own --expose"),
            ("a SECRET --expose a --allow SECRET", "--allow takes"),
            ("a SECRET --expose a --allow force", "need --allow push"),
            ("a SECRET --expose a\n\nb SECRET --expose b", "line 3: an earlier line"),
        ] {
            let error = parse(text).unwrap_err().to_string();
            assert!(error.contains(cause) && !error.contains(SECRET), "{text}: {error}");
        }
    }
}
