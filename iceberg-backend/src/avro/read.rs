//! Decoding by the writer's schema. Anything malformed gives `None`.

use std::collections::HashMap;

use apache_avro::Codec;
use libdeflater::{DecompressionError, Decompressor};
use serde_json::Value as Json;

use super::{MAGIC, SYNC_BYTES};

/// How a value is laid out.
#[derive(Debug, Clone)]
pub(crate) enum AvroType {
    Null,
    Boolean,
    Long,
    Float,
    Double,
    Bytes,
    Fixed(usize),
    Union(Vec<AvroType>),
    Array(Box<AvroType>),
    Record(Vec<Member>),
}

#[derive(Debug, Clone)]
pub(crate) struct Member {
    pub(crate) name: String,
    pub(crate) id: Option<i32>,
    pub(crate) shape: AvroType,
}

impl AvroType {
    fn parse(json: &Json, named: &mut HashMap<String, Self>) -> Option<Self> {
        let shape = match json.as_str().or(json["type"].as_str()) {
            Some("null") => Self::Null,
            Some("boolean") => Self::Boolean,
            Some("int" | "long" | "enum") => Self::Long,
            Some("float") => Self::Float,
            Some("double") => Self::Double,
            Some("bytes" | "string") => Self::Bytes,
            Some("fixed") => Self::Fixed(json["size"].as_u64()? as usize),
            Some("array") => Self::Array(Box::new(Self::parse(&json["items"], named)?)),
            Some("map") => {
                let pair = [Self::Bytes, Self::parse(&json["values"], named)?].map(|shape| Member {
                    name: String::new(),
                    id: None,
                    shape,
                });
                Self::Array(Box::new(Self::Record(pair.into())))
            }
            Some("record") => {
                let member = |field: &Json| {
                    let id = field["field-id"].as_i64().map(|id| id as i32);
                    Some(Member {
                        name: field["name"].as_str()?.to_owned(),
                        id,
                        shape: Self::parse(&field["type"], named)?,
                    })
                };
                Self::Record(json["fields"].as_array()?.iter().map(member).collect::<Option<_>>()?)
            }
            Some(name) => return named.get(name.rsplit('.').next()?).cloned(),
            None => match json.as_array() {
                Some(branches) => {
                    Self::Union(branches.iter().map(|branch| Self::parse(branch, named)).collect::<Option<_>>()?)
                }
                None => Self::parse(json.get("type")?, named)?,
            },
        };
        if let Some(name) = json["name"].as_str() {
            named.insert(name.rsplit('.').next()?.to_owned(), shape.clone());
        }
        Some(shape)
    }
}

/// A value without parts.
#[derive(Clone, Copy)]
pub(crate) enum Scalar<'a> {
    Null,
    Boolean(bool),
    Long(i64),
    Double(f64),
    Bytes(&'a [u8]),
}

impl<'a> Scalar<'a> {
    pub(crate) fn long(self) -> Option<i64> {
        if let Self::Long(value) = self { Some(value) } else { None }
    }

    pub(crate) fn boolean(self) -> Option<bool> {
        if let Self::Boolean(value) = self { Some(value) } else { None }
    }

    pub(crate) fn bytes(self) -> Option<&'a [u8]> {
        if let Self::Bytes(value) = self { Some(value) } else { None }
    }

    pub(crate) fn text(self) -> Option<String> {
        str::from_utf8(self.bytes()?).ok().map(str::to_owned)
    }
}

pub(crate) struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    #[inline]
    fn long(&mut self) -> Option<i64> {
        let mut zigzag = 0u64;
        for shift in (0..64).step_by(7) {
            let byte = *self.0.split_off_first()?;
            zigzag |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        None
    }

    fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = usize::try_from(self.long()?).ok()?;
        self.take(length)
    }

    /// The shape of the value that follows: for a union, its chosen branch.
    #[inline]
    fn branch<'s>(&mut self, shape: &'s AvroType) -> Option<&'s AvroType> {
        match shape {
            AvroType::Union(branches) => branches.get(usize::try_from(self.long()?).ok()?),
            other => Some(other),
        }
    }

    /// Reads any value. One with parts is skipped, and given as null.
    #[inline]
    pub(crate) fn scalar(&mut self, shape: &AvroType) -> Option<Scalar<'a>> {
        Some(match self.branch(shape)? {
            AvroType::Null => Scalar::Null,
            AvroType::Boolean => Scalar::Boolean(self.take(1)? != [0]),
            AvroType::Long => Scalar::Long(self.long()?),
            AvroType::Float => Scalar::Double(f32::from_le_bytes(self.take(4)?.try_into().ok()?).into()),
            AvroType::Double => Scalar::Double(f64::from_le_bytes(self.take(8)?.try_into().ok()?)),
            AvroType::Bytes => Scalar::Bytes(self.bytes()?),
            AvroType::Fixed(length) => Scalar::Bytes(self.take(*length)?),
            compound => self.skip(compound).map(|()| Scalar::Null)?,
        })
    }

    fn skip(&mut self, compound: &AvroType) -> Option<()> {
        match compound {
            AvroType::Array(_) => self.items(compound, |cursor, item| cursor.scalar(item).map(drop)),
            _ => self.members(compound, |cursor, member| cursor.scalar(&member.shape).map(drop)),
        }
    }

    /// Has `read` consume each member of a record.
    pub(crate) fn members(
        &mut self,
        shape: &AvroType,
        mut read: impl FnMut(&mut Self, &Member) -> Option<()>,
    ) -> Option<()> {
        match self.branch(shape)? {
            AvroType::Null => Some(()),
            AvroType::Record(members) => members.iter().try_for_each(|member| read(self, member)),
            _ => None,
        }
    }

    /// Has `read` consume each item of an array. A null array has none.
    pub(crate) fn items(
        &mut self,
        shape: &AvroType,
        mut read: impl FnMut(&mut Self, &AvroType) -> Option<()>,
    ) -> Option<()> {
        match self.branch(shape)? {
            AvroType::Null => Some(()),
            AvroType::Array(item) => self.blocks(|cursor| read(cursor, item)),
            _ => None,
        }
    }

    fn blocks(&mut self, mut read_item: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        loop {
            let count = match self.long()? {
                0 => return Some(()),
                count if count < 0 => self.long().and(Some(count.unsigned_abs()))?,
                count => count.unsigned_abs(),
            };
            (count <= self.0.len() as u64).then_some(())?;
            (0..count).try_for_each(|_| read_item(self))?;
        }
    }
}

/// An Avro file whose header has been read.
pub(crate) struct Container<'a> {
    shape: AvroType,
    codec: Codec,
    sync: &'a [u8],
    blocks: Cursor<'a>,
}

impl<'a> Container<'a> {
    pub(crate) fn open(file: &'a [u8]) -> Option<Self> {
        let mut cursor = Cursor(file.strip_prefix(MAGIC)?);
        let mut header = HashMap::new();
        cursor.blocks(|cursor| cursor.bytes().zip(cursor.bytes()).map(|pair| header.extend([pair])))?;
        let codec =
            header.get(&b"avro.codec"[..]).map_or(Some(Codec::Null), |name| str::from_utf8(name).ok()?.parse().ok())?;
        let schema = serde_json::from_slice(header.get(&b"avro.schema"[..])?).ok()?;
        Some(Self {
            shape: AvroType::parse(&schema, &mut HashMap::new())?,
            codec,
            sync: cursor.take(SYNC_BYTES)?,
            blocks: cursor,
        })
    }

    /// Reads every record.
    pub(crate) fn records<T>(mut self, mut read: impl FnMut(&mut Cursor, &AvroType) -> Option<T>) -> Option<Vec<T>> {
        let mut records = Vec::new();
        let mut block = Vec::new();
        // PyIceberg gives each record a block of its own, and Avro's inflater is slow to start.
        let mut inflater = Decompressor::new();
        while !self.blocks.0.is_empty() {
            let count = self.blocks.long()?;
            let stored = self.blocks.bytes()?;
            (self.blocks.take(SYNC_BYTES)? == self.sync).then_some(())?;
            let length = if matches!(self.codec, Codec::Deflate(_)) {
                inflate(&mut inflater, stored, &mut block)?
            } else {
                block = stored.to_vec();
                self.codec.decompress(&mut block).ok()?;
                block.len()
            };
            let mut cursor = Cursor(&block[..length]);
            for _ in 0..count {
                (!cursor.0.is_empty()).then_some(())?;
                records.push(read(&mut cursor, &self.shape)?);
            }
        }
        Some(records)
    }
}

/// Inflates into the front of `buffer`, which grows as needed, and gives the length.
fn inflate(inflater: &mut Decompressor, stored: &[u8], buffer: &mut Vec<u8>) -> Option<usize> {
    loop {
        match inflater.deflate_decompress(stored, buffer) {
            Err(DecompressionError::InsufficientSpace) => buffer.resize(2 * buffer.len() + 16 * stored.len(), 0),
            outcome => return outcome.ok(),
        }
    }
}
