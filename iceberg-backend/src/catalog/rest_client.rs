//! Requests to a REST catalog: its configuration, its tokens, and retries of what is safe to repeat.

use std::time::Duration;

use reqwest::header::RETRY_AFTER;
use reqwest::{Client, Method, RequestBuilder, StatusCode};
use serde_json::Value as Json;
use skipping_core::error::{Error, ErrorKind, Result};
use skipping_core::properties::Properties;
use tokio::sync::{Mutex, OnceCell};
use tracing::Instrument;
use url::Url;

use super::CatalogOptions;

const TIMEOUT: Duration = Duration::from_secs(120);
/// The pauses between them come to 25 seconds, about as long as a store is waited for.
const ATTEMPTS: u32 = 8;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// The longest that one request waits in all, when the server says how long to.
const MAX_ASKED_PAUSE: Duration = Duration::from_secs(60);
const KNOWN_PROPERTIES: [&str; 6] = ["token", "credential", "scope", "oauth2-server-uri", "prefix", "warehouse"];

/// The specification's status for an expired token, besides 401.
const AUTHENTICATION_TIMEOUT: u16 = 419;

pub(super) struct RestClient {
    http: Client,
    address: Url,
    properties: Properties,
    token: Mutex<Option<String>>,
    /// The token that came with the table's last load. Commits use it, and loads the catalog's, which renews it.
    table_token: Mutex<Option<String>>,
    configuration: OnceCell<Properties>,
}

pub(super) struct Reply {
    pub(super) status: StatusCode,
    pub(super) body: Json,
    /// How long the server asks us to wait before the next request.
    pub(super) retry_after: Option<Duration>,
}

impl RestClient {
    pub(super) fn new(options: &CatalogOptions) -> Result<Self> {
        let mut properties = options.properties.clone();
        if let Some(key) =
            properties.keys().find(|key| !KNOWN_PROPERTIES.contains(&key.as_str()) && !key.starts_with("header."))
        {
            return Err(Error::invalid(format!(
                "unknown catalog option '{key}'; the options are {} and header.NAME",
                KNOWN_PROPERTIES.join(", ")
            )));
        }
        properties.extend(options.warehouse.clone().map(|warehouse| ("warehouse".into(), warehouse)));
        Ok(Self {
            // A redirected POST would arrive as a GET, whose success would pass for a commit.
            http: Client::builder()
                .redirect(reqwest::redirect::Policy::none())
                .timeout(TIMEOUT)
                .build()
                .map_err(Error::internal)?,
            address: Url::parse(&options.uri)
                .map_err(|error| Error::invalid(format!("the catalog's address is not a URL: {error}")))?,
            token: Mutex::new(properties.get("token").cloned()),
            properties,
            table_token: Mutex::default(),
            configuration: OnceCell::new(),
        })
    }

    /// The address without a password or query.
    pub(super) fn describe(&self) -> String {
        self.address.origin().ascii_serialization()
    }

    /// The server's defaults, under our properties, under the server's overrides.
    pub(super) async fn configuration(&self) -> Result<&Properties> {
        let fetch = || async {
            let mut url = endpoint(&self.address, ["config"])?;
            if let Some(warehouse) = self.properties.get("warehouse") {
                url.query_pairs_mut().append_pair("warehouse", warehouse);
            }
            let body = self.success(self.get_url(url).await?, "read its configuration")?;
            Ok(texts(&body["defaults"])
                .into_iter()
                .chain(self.properties.clone())
                .chain(texts(&body["overrides"]))
                .collect())
        };
        self.configuration.get_or_try_init(fetch).await
    }

    /// The parts of `path` are escaped already, as the prefix is.
    async fn url(&self, path: &[String]) -> Result<Url> {
        let configuration = self.configuration().await?;
        let mut url = endpoint(
            &configuration.get("uri").and_then(|uri| Url::parse(uri).ok()).unwrap_or_else(|| self.address.clone()),
            [],
        )?;
        let prefix =
            configuration.get("prefix").map(|prefix| prefix.trim_matches('/')).filter(|prefix| !prefix.is_empty());
        let parts: Vec<&str> = [url.path()].into_iter().chain(prefix).chain(path.iter().map(String::as_str)).collect();
        url.set_path(&parts.join("/"));
        Ok(url)
    }

    pub(super) async fn get(&self, path: &[String]) -> Result<Reply> {
        self.get_url(self.url(path).await?).await
    }

    async fn get_url(&self, url: Url) -> Result<Reply> {
        let is_passing = |reply: &Result<Reply>| reply.as_ref().map_or(true, Reply::may_pass);
        retried(|| self.send(Method::GET, &url, None, None), is_passing).await?
    }

    /// Sends again only while the server is turning requests away. The outer error means that it has not acted; after
    /// the inner one it may have.
    pub(super) async fn post(&self, path: &[String], body: &Json) -> Result<Result<Reply>> {
        self.post_with(path, body, None).await
    }

    /// The same with the table's own token, where it has one.
    pub(super) async fn post_to_table(&self, path: &[String], body: &Json) -> Result<Result<Reply>> {
        let token = self.table_token.lock().await.clone();
        self.post_with(path, body, token.as_deref()).await
    }

    pub(super) async fn set_table_token(&self, token: Option<String>) {
        *self.table_token.lock().await = token;
    }

    async fn post_with(&self, path: &[String], body: &Json, token: Option<&str>) -> Result<Result<Reply>> {
        let url = self.url(path).await?;
        let is_throttled = |reply: &Result<Reply>| reply.as_ref().is_ok_and(Reply::is_throttled);
        retried(|| self.send(Method::POST, &url, Some(body), token), is_throttled).await
    }

    async fn send(
        &self,
        method: Method,
        url: &Url,
        body: Option<&Json>,
        own_token: Option<&str>,
    ) -> Result<Result<Reply>> {
        let request = |token: Option<String>| {
            let mut request = self
                .http
                .request(method.clone(), url.clone())
                .header("X-Iceberg-Access-Delegation", "vended-credentials");
            for (name, value) in
                self.properties.iter().filter_map(|(key, value)| Some((key.strip_prefix("header.")?, value)))
            {
                request = request.header(name, value);
            }
            request = token.into_iter().fold(request, RequestBuilder::bearer_auth);
            body.into_iter().fold(request, |request, body| {
                request.header("Content-Type", "application/json").body(body.to_string())
            })
        };
        if let Some(token) = own_token {
            let mut reply = self.exchange(request(Some(token.to_owned()))).await;
            // An error's message is shown, and might repeat the token.
            if let Ok(Some(Json::String(message))) =
                reply.as_mut().map(|reply| reply.body.pointer_mut("/error/message"))
            {
                *message = message.replace(token, "***");
            }
            return Ok(reply);
        }
        let reply = self.exchange(request(self.token(false).await?)).await;
        let is_expired =
            |reply: &Reply| reply.status == StatusCode::UNAUTHORIZED || reply.status.as_u16() == AUTHENTICATION_TIMEOUT;
        if self.properties.contains_key("credential") && reply.as_ref().is_ok_and(is_expired) {
            return Ok(self.exchange(request(self.token(true).await?)).await);
        }
        Ok(reply)
    }

    async fn exchange(&self, request: RequestBuilder) -> Result<Reply> {
        let unreachable = |error: reqwest::Error| {
            let error = error.without_url();
            let cause = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source())
                .last()
                .map(ToString::to_string);
            Error::new(
                ErrorKind::Storage,
                format!("the catalog at {} did not answer: {}", self.describe(), cause.unwrap_or_default()),
            )
        };
        let (client, request) = request.build_split();
        let request = request.map_err(unreachable)?;
        let span = tracing::debug_span!("catalog", method = request.method().as_str(), path = request.url().path());
        let response = client.execute(request).instrument(span).await.map_err(unreachable)?;
        Ok(Reply {
            status: response.status(),
            retry_after: response.headers().get(RETRY_AFTER).and_then(|value| parse_retry_after(value.to_str().ok()?)),
            body: serde_json::from_slice(&response.bytes().await.map_err(unreachable)?).unwrap_or_default(),
        })
    }

    /// The bearer token; with a `credential`, one from OAuth2's client credentials flow.
    async fn token(&self, renew: bool) -> Result<Option<String>> {
        let mut token = self.token.lock().await;
        if (renew || token.is_none())
            && let Some(credential) = self.properties.get("credential")
        {
            let (id, secret) =
                credential.split_once(':').map_or((None, credential.as_str()), |(id, secret)| (Some(id), secret));
            let scope = self.properties.get("scope").map_or("catalog", String::as_str);
            let form: Vec<_> = [("grant_type", "client_credentials"), ("client_secret", secret), ("scope", scope)]
                .into_iter()
                .chain(id.map(|id| ("client_id", id)))
                .collect();
            let url = self
                .properties
                .get("oauth2-server-uri")
                .cloned()
                .unwrap_or(endpoint(&self.address, ["oauth", "tokens"])?.into());
            // Asking for a token twice does no harm.
            let ask = || async { Ok(self.exchange(self.http.post(&url).form(&form)).await) };
            let reply = retried(ask, |reply| reply.as_ref().map_or(true, Reply::may_pass)).await??;
            let refused = || {
                Error::new(
                    ErrorKind::Storage,
                    format!(
                        "the catalog's OAuth2 server gave no token ({}); check the option credential",
                        reply.status
                    ),
                )
            };
            *token = Some(reply.body["access_token"].as_str().ok_or_else(refused)?.to_owned());
        }
        Ok(token.clone())
    }

    /// The body of a successful reply.
    pub(super) fn success(&self, reply: Reply, action: &str) -> Result<Json> {
        if reply.status.is_success() && reply.body.is_object() {
            Ok(reply.body)
        } else {
            Err(self.refusal(&reply, action))
        }
    }

    pub(super) fn refusal(&self, reply: &Reply, action: &str) -> Error {
        // A server may repeat a token that it rejects, so its words are left out there.
        let why = match reply.status.as_u16() {
            401 | 403 | AUTHENTICATION_TIMEOUT => {
                "; give the catalog option token or credential, with the right to do this".into()
            }
            429 => match reply.retry_after {
                Some(pause) => format!("; it is busy, and asks for a pause of {} seconds", pause.as_secs()),
                None => "; it is busy, so try again later".into(),
            },
            300..=399 => "; give the address that it redirects to".into(),
            _ => reply.body["error"]["message"].as_str().map_or(String::new(), |message| format!(": {message:.500}")),
        };
        let secrets = self
            .properties
            .iter()
            .filter(|(key, _)| matches!(key.as_str(), "token" | "credential") || key.starts_with("header."));
        let why = secrets
            .filter_map(|(_, secret)| secret.rsplit(':').next())
            .filter(|secret| !secret.is_empty())
            .fold(why, |why, secret| why.replace(secret, "***"));
        Error::new(
            ErrorKind::Storage,
            format!("the catalog at {} answered {} when asked to {action}{why}", self.describe(), reply.status),
        )
    }
}

impl Reply {
    /// Whether the same request may fare better later.
    pub(super) fn may_pass(&self) -> bool {
        self.status.is_server_error() || self.status == StatusCode::REQUEST_TIMEOUT || self.is_throttled()
    }

    /// Whether the server turned the request away without acting on it.
    pub(super) fn is_throttled(&self) -> bool {
        self.status == StatusCode::TOO_MANY_REQUESTS
    }
}

/// Sends a request until `is_passing` no longer takes its reply for a passing failure, or patience runs out.
async fn retried<F: Future<Output = Result<Result<Reply>>>>(
    send: impl Fn() -> F,
    is_passing: impl Fn(&Result<Reply>) -> bool,
) -> Result<Result<Reply>> {
    let mut asked_in_all = Duration::ZERO;
    let mut attempt = 1;
    loop {
        let reply = send().await?;
        let asked = reply.as_ref().ok().and_then(|reply| reply.retry_after);
        asked_in_all = asked_in_all.saturating_add(asked.unwrap_or_default());
        if !is_passing(&reply) || attempt == ATTEMPTS || asked_in_all > MAX_ASKED_PAUSE {
            return Ok(reply);
        }
        pause(attempt, asked).await;
        attempt += 1;
    }
}

/// Waits as long as the server asked, and at least twice as long as before the last attempt.
pub(super) async fn pause(attempt: u32, asked: Option<Duration>) {
    let asked = asked.unwrap_or_default().min(MAX_ASKED_PAUSE);
    tokio::time::sleep(asked.max(FIRST_PAUSE * 2u32.pow(attempt))).await;
}

/// The header is a number of seconds, or a date.
fn parse_retry_after(text: &str) -> Option<Duration> {
    let until = || (chrono::DateTime::parse_from_rfc2822(text).ok()?.to_utc() - chrono::Utc::now()).to_std().ok();
    text.trim().parse().ok().map(Duration::from_secs).or_else(until)
}

/// The text members of a JSON object.
pub(super) fn texts(object: &Json) -> Properties {
    object
        .as_object()
        .into_iter()
        .flatten()
        .filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned())))
        .collect()
}

fn endpoint<const N: usize>(address: &Url, path: [&str; N]) -> Result<Url> {
    let mut url = address.clone();
    url.path_segments_mut()
        .map_err(|()| Error::invalid("the catalog's address has no path"))?
        .pop_if_empty()
        .push("v1")
        .extend(path);
    Ok(url)
}
