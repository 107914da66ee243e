//! Clients of the cloud stores.

use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::{BackoffConfig, ObjectStore, RetryConfig};
use skipping_core::error::{Error, Result};
use skipping_core::properties::Properties;

use super::s3_options;
use super::throttle::ThrottledConnector;

/// Outlasts an outage or throttling of about 20 seconds. The client's own pauses are random and barely grow, so
/// that it may give up after little more than one.
fn retries() -> RetryConfig {
    let backoff =
        BackoffConfig { init_backoff: Duration::from_millis(100), max_backoff: Duration::from_secs(2), base: 10.0 };
    RetryConfig { backoff, max_retries: 14, ..RetryConfig::default() }
}

/// A bucket's client, and how it has new objects encrypted.
pub(super) fn store(
    scheme: &str,
    origin: &str,
    options: &Properties,
) -> Result<(Arc<dyn ObjectStore>, Option<String>)> {
    match scheme {
        "s3" => {
            let settings = s3_options::with_environment(options)?;
            let mut builder =
                AmazonS3Builder::new().with_url(origin).with_retry(retries()).with_http_connector(ThrottledConnector);
            for (key, value) in &settings {
                let unknown = |_| {
                    Error::invalid(format!(
                        "unknown storage option '{key}'; S3 takes aws_endpoint, aws_region, aws_access_key_id, aws_secret_access_key, aws_allow_http and their like"
                    ))
                };
                builder = builder.with_config(key.parse::<AmazonS3ConfigKey>().map_err(unknown)?, value);
            }
            Ok((Arc::new(builder.build().map_err(Error::invalid)?), s3_options::encryption(&settings)))
        }
        #[cfg(feature = "gcp")]
        "gs" => {
            let start = object_store::gcp::GoogleCloudStorageBuilder::from_env()
                .with_url(origin)
                .with_retry(retries())
                .with_http_connector(ThrottledConnector);
            let builder = known(options).fold(start, |builder, (key, value)| builder.with_config(key, value));
            Ok((Arc::new(builder.build().map_err(Error::invalid)?), None))
        }
        #[cfg(feature = "azure")]
        "az" | "abfs" | "abfss" => {
            let start = object_store::azure::MicrosoftAzureBuilder::from_env()
                .with_url(origin)
                .with_retry(retries())
                .with_http_connector(ThrottledConnector);
            let builder = known(options).fold(start, |builder, (key, value)| builder.with_config(key, value));
            Ok((Arc::new(builder.build().map_err(Error::invalid)?), None))
        }
        _ => Err(Error::invalid(format!(
            "{scheme}:// is not a store that tables can be opened in; use a folder, s3://, gs:// with the feature gcp, or az:// with the feature azure"
        ))),
    }
}

/// A catalog may vend settings of S3 for a table in any store.
#[cfg(any(feature = "gcp", feature = "azure"))]
fn known<Key: std::str::FromStr>(options: &Properties) -> impl Iterator<Item = (Key, &String)> {
    options.iter().filter_map(|(key, value)| Some((key.to_lowercase().parse().ok()?, value)))
}
