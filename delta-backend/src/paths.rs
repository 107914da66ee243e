//! The paths of data files: where one points, when two name the same entry, and where new files go.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use rand::distr::{Alphanumeric, SampleString};
use skipping_core::backend::Placement;
use skipping_core::error::{Error, Result};
use table_io::storage::{Storage, without_dots};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'/').remove(b'=');

/// Where a path of the log points.
pub(crate) fn location(storage: &Storage, path: &str) -> String {
    let decoded = percent_decode_str(path).decode_utf8_lossy();
    let whole = if is_absolute(path) { Storage::normalised(&decoded) } else { storage.child(&decoded) };
    with_plain_path(&whole).into_owned()
}

/// The text under which Spark's log replay knows a path: without dots, and on local disk as a `file:` URL. A relative
/// and an absolute path stay two entries even if they name one file, as they do for Spark.
pub(crate) fn replay_key(path: &str) -> Cow<'_, str> {
    if path.starts_with('/') || path.starts_with("file:") {
        let decoded = percent_decode_str(path).decode_utf8_lossy();
        return format!("file:{}", without_dots(&Storage::normalised(&decoded))).into();
    }
    with_plain_path(path)
}

fn is_absolute(path: &str) -> bool {
    let is_scheme = |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric());
    path.starts_with('/') || path.split_once(":/").is_some_and(|(scheme, _)| is_scheme(scheme))
}

/// A path or URL without dots and doubled slashes.
fn with_plain_path(text: &str) -> Cow<'_, str> {
    // Nearly every path is plain, and a table may have millions.
    let has_odd_pair = text
        .as_bytes()
        .windows(2)
        .fold(false, |found, pair| found | (pair[0] == b'/') & matches!(pair[1], b'/' | b'.'));
    if !has_odd_pair && !text.starts_with('.') {
        return text.into();
    }
    match text.split_once("://") {
        None => without_dots(text),
        Some((scheme, rest)) => match without_dots(rest) {
            Cow::Borrowed(_) => text.into(),
            Cow::Owned(plain) => format!("{scheme}://{plain}").into(),
        },
    }
}

/// The path that the log records for a new file.
pub(crate) fn recorded(storage: &Storage, location: &str) -> Result<String> {
    let relative = location.strip_prefix(&storage.child(""));
    let relative = relative.ok_or_else(|| Error::internal(format!("{location} is outside its table")))?;
    Ok(utf8_percent_encode(relative, ESCAPED).to_string())
}

/// Files go into their partition's folders, or else into a folder with a random name.
#[derive(Debug)]
pub(crate) struct DataFolders {
    pub(crate) root: String,
    pub(crate) random_prefix_length: Option<usize>,
}

impl Placement for DataFolders {
    fn locate(&self, partition: &str, name: &str) -> String {
        match self.random_prefix_length {
            Some(length) => format!("{}/{}/{name}", self.root, Alphanumeric.sample_string(&mut rand::rng(), length)),
            None => format!("{}/{partition}{name}", self.root),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_that_spark_takes_for_one_entry_have_one_key() {
        let classes: [&[&str]; 5] = [
            &["a/x", "./a/x", "a//x", "a/b/../x", "a/./x"],
            &["/t/a b", "/t/a%20b", "file:/t/a%20b", "file:///t/a%20b", "file:/t/./a%20b"],
            &["s3://lake/t/x", "s3://lake/t/./x", "s3://lake/t//x"],
            &["a%3Ab"],
            &["a%3Ab/.hidden"],
        ];
        for (number, class) in classes.iter().enumerate() {
            for path in *class {
                let same = classes.iter().position(|other| replay_key(other[0]) == replay_key(path));
                assert_eq!(same, Some(number), "{path}");
            }
        }
    }
}
