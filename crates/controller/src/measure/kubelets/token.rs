//! The token that kubelets are shown. Whoever answers at a node's address could replay it, so it is short-lived, and
//! belongs to a service account that may only get `nodes/metrics`.

use axum::http::HeaderValue;
use k8s_openapi::api::authentication::v1::{TokenRequest, TokenRequestSpec};
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::api::PostParams;
use kube::{Api, Client};
use rampmeter_api::cluster::kubelet::Cause;
use rampmeter_api::names::KUBELET_READER;
use rampmeter_core::jitter::{self, Backoff};
use rampmeter_core::{MINUTE, Millis, SECOND};

use super::Failure;
use crate::clock::{self, now};
use crate::request::within;

/// The shortest that the API server grants.
const LIFETIME: Millis = 10 * MINUTE;
const TIMEOUT: Millis = 5 * SECOND;
/// A refusal may mean that the account was made anew, or only that this kubelet refuses every token.
const RENEWAL_AFTER_REFUSAL: Millis = 30 * SECOND;

/// The value of an `Authorization` header.
#[derive(Clone)]
pub struct Token(pub HeaderValue);

impl Token {
    pub fn new(text: &str) -> Option<Self> {
        let mut header = HeaderValue::try_from(format!("Bearer {text}")).ok()?;
        header.set_sensitive(true);
        Some(Self(header))
    }
}

pub struct Tokens {
    accounts: Api<ServiceAccount>,
    held: Held,
}

/// The token in hand, and when to ask for the next.
struct Held {
    token: Result<Token, Failure>,
    issued: Millis,
    renewal: Millis,
    /// Set after a request has failed.
    next_try: Millis,
    backoff: Backoff,
}

impl Tokens {
    pub fn new(client: Client, namespace: &str) -> Self {
        Self { accounts: Api::namespaced(client, namespace), held: Held::new() }
    }

    pub async fn current(&mut self) -> Result<Token, Failure> {
        if self.held.is_due(now()) {
            let answer = self.request().await;
            self.held.answered(now(), answer, clock::draw());
        }
        self.held.token.clone()
    }

    pub fn was_refused(&mut self) {
        self.held.was_refused();
    }

    async fn request(&self) -> Result<Token, Failure> {
        // It names no audience, since a kubelet accepts only the API server's.
        let spec = TokenRequestSpec { expiration_seconds: Some((LIFETIME / SECOND) as i64), ..Default::default() };
        let (request, parameters) = (TokenRequest { spec, ..Default::default() }, PostParams::default());
        let answer = within(TIMEOUT, self.accounts.create_token_request(KUBELET_READER, &parameters, &request)).await;
        let answer = answer.map_err(|error| Failure::new(Cause::NoToken, error))?;
        let token = answer.status.and_then(|status| Token::new(&status.token));
        token.ok_or_else(|| Failure::new(Cause::NoToken, "the API server's answer holds none"))
    }
}

impl Held {
    fn new() -> Self {
        let token = Err(Failure::new(Cause::NoToken, "none was asked for"));
        Self { token, issued: 0, renewal: 0, next_try: 0, backoff: Backoff::new(SECOND, 30 * SECOND) }
    }

    fn is_due(&self, now: Millis) -> bool {
        now >= self.renewal.max(self.next_try)
    }

    fn answered(&mut self, now: Millis, answer: Result<Token, Failure>, draw: f64) {
        if answer.is_ok() {
            (self.token, self.issued, self.renewal) = (answer, now, now + jitter::wide(LIFETIME / 2, draw));
            return self.backoff.reset();
        }
        self.next_try = now + self.backoff.pause(draw);
        // The old token serves on if it will last until the next try.
        if self.token.is_err() || self.next_try + TIMEOUT >= self.issued + LIFETIME {
            self.token = answer;
        }
    }

    fn was_refused(&mut self) {
        self.renewal = self.renewal.min(self.issued + RENEWAL_AFTER_REFUSAL);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn issued_at_zero() -> Held {
        let mut held = Held::new();
        assert!(held.is_due(0));
        held.answered(0, Ok(Token::new("secret").unwrap()), 0.999);
        held
    }

    #[test]
    fn a_token_is_renewed_long_before_its_end_and_sooner_after_a_refusal() {
        let mut held = issued_at_zero();
        assert!(!held.is_due(5 * MINUTE) && held.is_due(8 * MINUTE));
        held.was_refused();
        assert!(!held.is_due(29 * SECOND) && held.is_due(30 * SECOND));
    }

    #[test]
    fn a_failed_renewal_backs_off_and_keeps_the_old_token_while_that_lasts() {
        let mut held = issued_at_zero();
        for (now, has_token) in [(8 * MINUTE, true), (LIFETIME - SECOND, false)] {
            held.answered(now, Err(Failure::new(Cause::NoToken, "no")), 0.0);
            held.was_refused();
            assert_eq!(held.token.is_ok(), has_token);
            assert!(!held.is_due(now + SECOND / 2) && held.is_due(now + 2 * SECOND));
        }
    }
}
