//! Encoding. The caller writes values in the order of its schema.

use apache_avro::{Codec, DeflateSettings};
use skipping_core::error::{Error, Result};

use super::MAGIC;

const RECORDS_PER_BLOCK: usize = 512;

#[derive(Default)]
pub(crate) struct Encoder(Vec<u8>);

impl Encoder {
    pub(crate) fn long(&mut self, value: i64) {
        let mut zigzag = ((value << 1) ^ (value >> 63)) as u64;
        while zigzag >= 0x80 {
            self.0.push(zigzag as u8 | 0x80);
            zigzag >>= 7;
        }
        self.0.push(zigzag as u8);
    }

    pub(crate) fn fixed(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    pub(crate) fn bytes(&mut self, bytes: impl AsRef<[u8]>) {
        self.long(bytes.as_ref().len() as i64);
        self.fixed(bytes.as_ref());
    }

    /// A union of null and one other type, in that order.
    pub(crate) fn optional<T>(&mut self, value: Option<T>, write: impl FnOnce(&mut Self, T)) {
        self.long(value.is_some().into());
        if let Some(value) = value {
            write(self, value);
        }
    }

    /// An optional array, which is null if it is empty.
    pub(crate) fn optional_array<T>(&mut self, items: &[T], write: impl Fn(&mut Self, &T)) {
        self.optional(Some(items).filter(|items| !items.is_empty()), |encoder, items| encoder.array(items, write));
    }

    /// An optional array of pairs, which is never null: PyIceberg expects a map even if it is empty.
    pub(crate) fn map<T>(&mut self, pairs: &[T], write: impl Fn(&mut Self, &T)) {
        self.optional(Some(pairs), |encoder, pairs| encoder.array(pairs, write));
    }

    fn array<T>(&mut self, items: &[T], write: impl Fn(&mut Self, &T)) {
        if !items.is_empty() {
            self.long(items.len() as i64);
        }
        for item in items.iter() {
            write(self, item);
        }
        self.long(0);
    }
}

/// A whole Avro file.
pub(crate) fn container<T>(
    schema: String,
    mut header: Vec<(&str, String)>,
    records: &[T],
    write: impl Fn(&mut Encoder, &T),
) -> Result<Vec<u8>> {
    let mut file = Encoder::default();
    let sync = uuid::Uuid::new_v4().into_bytes();
    header.extend([("avro.schema", schema), ("avro.codec", "deflate".into())]);
    file.fixed(MAGIC);
    file.array(&header, |file, (key, value)| {
        file.bytes(key);
        file.bytes(value);
    });
    file.fixed(&sync);
    for records in records.chunks(RECORDS_PER_BLOCK) {
        let mut block = Encoder::default();
        for record in records.iter() {
            write(&mut block, record);
        }
        Codec::Deflate(DeflateSettings::default()).compress(&mut block.0).map_err(Error::internal)?;
        file.long(records.len() as i64);
        file.bytes(&block.0);
        file.fixed(&sync);
    }
    Ok(file.0)
}
