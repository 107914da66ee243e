//! What a REST catalog tells a client along with a table: how to reach its store, and how to plan its scans.

use serde_json::Value as Json;
use skipping_core::error::{Error, Result};
use skipping_core::properties::Properties;
use table_io::storage::layered_options;

use super::rest_client::texts;

const PLANNING_MODE: &str = "scan-planning-mode";

/// The catalog's names for the settings of an S3 store, and ours. A later name wins.
const STORE_SETTINGS: [(&str, &str); 6] = [
    ("s3.access-key-id", "aws_access_key_id"),
    ("s3.secret-access-key", "aws_secret_access_key"),
    ("s3.session-token", "aws_session_token"),
    ("s3.endpoint", "aws_endpoint"),
    ("client.region", "aws_region"),
    ("s3.region", "aws_region"),
];

/// The catalog's settings, those of the table, and the credentials closest to its location, from weakest to strongest.
pub(super) struct Vended([Properties; 3]);

impl Vended {
    /// `result` is a `LoadTableResult`.
    pub(super) fn new(catalog: &Properties, result: &Json, location: &str) -> Self {
        let folder = format!("{location}/");
        let covers_table = |entry: &&Json| entry["prefix"].as_str().is_some_and(|prefix| folder.starts_with(prefix));
        let credentials = result["storage-credentials"].as_array().into_iter().flatten().filter(covers_table);
        let closest = credentials.max_by_key(|entry| entry["prefix"].as_str().map(str::len));
        Self([
            catalog.clone(),
            texts(&result["config"]),
            closest.map(|entry| texts(&entry["config"])).unwrap_or_default(),
        ])
    }

    fn get(&self, key: &str) -> Option<&str> {
        self.0.iter().rev().find_map(|layer| layer.get(key)).map(String::as_str)
    }

    /// The bearer token for requests about this table, if it has one of its own.
    pub(super) fn table_token(&self) -> Option<String> {
        self.0[1].get("token").cloned()
    }

    /// A catalog that plans scans itself may be hiding rows or files from us, so we must not read the manifests.
    pub(super) fn require_client_planning(&self) -> Result<()> {
        match self.get(PLANNING_MODE) {
            Some(mode) if !mode.eq_ignore_ascii_case("client") => Err(Error::unsupported(format!(
                "the catalog has '{PLANNING_MODE}' = '{mode}' for this table, and lakeskip plans scans only from \
                 manifests; use an engine that asks the catalog"
            ))),
            _ => Ok(()),
        }
    }

    /// The store's settings, under those that the user gave.
    pub(super) fn storage_options(&self, given: &Properties) -> Result<Properties> {
        let mut options = self.encryption()?;
        for layer in &self.0 {
            let ours = |(theirs, ours): &(&str, &str)| Some(((*ours).to_owned(), layer.get(*theirs)?.clone()));
            options = layered_options(&options, &STORE_SETTINGS.iter().filter_map(ours).collect());
        }
        let mut options = layered_options(&options, given);
        let is_vended_endpoint = |endpoint: &&String| Some(endpoint.as_str()) == self.get("s3.endpoint");
        if options
            .get("aws_endpoint")
            .filter(is_vended_endpoint)
            .is_some_and(|endpoint| endpoint.starts_with("http://"))
        {
            options = layered_options(&[("aws_allow_http".into(), "true".into())].into(), &options);
        }
        Ok(options)
    }

    /// Without these, new files would be stored under a weaker key than the catalog asks for, or none.
    fn encryption(&self) -> Result<Properties> {
        let key = self.get("s3.sse.key");
        let kind = self.get("s3.sse.type").unwrap_or("none");
        let (ours, key_name) = match kind.to_lowercase().as_str() {
            "none" => return Ok(Properties::new()),
            "s3" => ("AES256", None),
            "kms" => ("aws:kms", Some("aws_sse_kms_key_id")),
            "dsse-kms" => ("aws:kms:dsse", Some("aws_sse_kms_key_id")),
            "custom" if key.is_some() => ("sse-c", Some("aws_sse_customer_key_base64")),
            _ => {
                return Err(Error::unsupported(format!(
                    "the catalog has 's3.sse.type' = '{kind}' for this table; lakeskip knows none, s3, kms, dsse-kms, \
                     and custom with an 's3.sse.key'"
                )));
            }
        };
        let settings = [("aws_server_side_encryption", ours)].into_iter().chain(key_name.zip(key));
        Ok(settings.map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
    }
}
