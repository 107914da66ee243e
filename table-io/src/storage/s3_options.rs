//! S3 settings from several sources: the environment, a catalog, and the user's options.
//!
//! Some settings mean something only together. A session token is good only with its own keys, and sending it with
//! others fails the request and leaks the token. Each such group therefore comes whole from one source.

use object_store::aws::AmazonS3ConfigKey;
use skipping_core::error::{Error, Result};
use skipping_core::properties::Properties;

/// Settings that belong together, under the client's own names.
struct Group {
    /// A source that gives any of these gives the whole group.
    deciding: &'static [&'static str],
    others: &'static [&'static str],
}

const KEY_ID: &str = "aws_access_key_id";
const SECRET: &str = "aws_secret_access_key";
const TOKEN: &str = "aws_session_token";
const ENCRYPTION: &str = "aws_server_side_encryption";
const KMS_KEY: &str = "aws_sse_kms_key_id";

const GROUPS: [Group; 4] = [
    Group {
        deciding: &[
            KEY_ID,
            SECRET,
            TOKEN,
            "aws_web_identity_token_file",
            "aws_container_credentials_relative_uri",
            "aws_container_credentials_full_uri",
        ],
        others: &[
            "aws_role_arn",
            "aws_role_session_name",
            "aws_container_authorization_token_file",
            "aws_skip_signature",
        ],
    },
    Group { deciding: &["aws_endpoint", "aws_endpoint_url_s3"], others: &[] },
    Group { deciding: &["aws_region", "aws_default_region"], others: &[] },
    Group { deciding: &[ENCRYPTION], others: &[KMS_KEY, "aws_sse_bucket_key_enabled", "aws_sse_customer_key_base64"] },
];

/// The client's name for a setting that has several. A key that it does not know stays as it is.
fn own_name(key: &str) -> String {
    match key.to_lowercase().parse::<AmazonS3ConfigKey>() {
        Ok(known) => known.as_ref().to_owned(),
        Err(_) => key.to_owned(),
    }
}

/// The S3 settings of `stronger`, and those of `weaker` that it leaves open. Credentials, the endpoint, the region
/// and encryption each come whole from one of the two.
pub fn layered_options(weaker: &Properties, stronger: &Properties) -> Properties {
    let given: Vec<String> = stronger.keys().map(|key| own_name(key)).collect();
    let is_given = |name: &str| given.iter().any(|own| own == name);
    let is_settled = |name: &str| {
        let in_given_group = |group: &Group| {
            (group.deciding.contains(&name) || group.others.contains(&name))
                && group.deciding.iter().any(|own| is_given(own))
        };
        is_given(name) || GROUPS.iter().any(in_given_group)
    };
    let left_open = weaker.iter().filter(|(key, _)| !is_settled(&own_name(key)));
    left_open.chain(stronger).map(|(key, value)| (key.clone(), value.clone())).collect()
}

/// The `AWS_*` variables under the options, with the client's own names.
pub(super) fn with_environment(options: &Properties) -> Result<Properties> {
    let variables =
        std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let is_setting = |name: &str| name.starts_with("AWS_") && name.to_lowercase().parse::<AmazonS3ConfigKey>().is_ok();
    let environment = variables.filter(|(name, _)| is_setting(name)).collect();
    require_whole_keys(options)?;
    Ok(layered_options(&environment, options).into_iter().map(|(key, value)| (own_name(&key), value)).collect())
}

/// With half of its keys, the client would look for other credentials, as far as the machine's own role.
fn require_whole_keys(options: &Properties) -> Result<()> {
    let has = |name: &str| options.keys().any(|key| own_name(key) == name);
    if [KEY_ID, SECRET, TOKEN].into_iter().any(has) && !(has(KEY_ID) && has(SECRET)) {
        return Err(Error::invalid(format!(
            "the storage options hold only a part of the keys; give both {KEY_ID} and {SECRET} there, or all keys as \
             AWS_* variables"
        )));
    }
    Ok(())
}

/// How settings under the client's own names have new objects encrypted. It holds no secret.
pub(super) fn encryption(settings: &Properties) -> Option<String> {
    let kind = settings.get(ENCRYPTION)?;
    Some(settings.get(KMS_KEY).map_or(kind.clone(), |key| format!("{kind} with the key {key}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(pairs: &[(&str, &str)]) -> Properties {
        pairs.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect()
    }

    #[test]
    fn a_group_comes_whole_from_one_source() {
        let weaker = settings(&[
            ("AWS_ACCESS_KEY_ID", "theirs"),
            ("AWS_SESSION_TOKEN", "theirs"),
            ("AWS_ENDPOINT_URL_S3", "theirs"),
            ("AWS_REGION", "theirs"),
        ]);
        let keys = settings(&[("access_key_id", "ours"), ("SECRET_ACCESS_KEY", "ours")]);
        let left = |stronger: &Properties| {
            let layered = layered_options(&weaker, stronger);
            layered.into_iter().filter(|(_, value)| value == "theirs").map(|(key, _)| key).collect::<Vec<_>>()
        };
        assert_eq!(left(&keys), ["AWS_ENDPOINT_URL_S3", "AWS_REGION"]);
        assert_eq!(left(&settings(&[("endpoint", "ours")])), ["AWS_ACCESS_KEY_ID", "AWS_REGION", "AWS_SESSION_TOKEN"]);
    }

    #[test]
    fn the_groups_use_the_clients_own_names() {
        for name in GROUPS.iter().flat_map(|group| group.deciding.iter().chain(group.others)) {
            assert_eq!(name.parse::<AmazonS3ConfigKey>().unwrap().as_ref(), *name);
        }
    }

    #[test]
    fn half_of_the_keys_is_refused() {
        for half in [KEY_ID, SECRET, "token"] {
            assert!(with_environment(&settings(&[(half, "x")])).unwrap_err().to_string().contains("give both"));
        }
    }
}
