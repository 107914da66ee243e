//! The Avro container files that manifests are.
//!
//! The iceberg crate's manifest codec is not used. It fails a whole manifest on one malformed bound or
//! on a missing header key, and matches partition fields by name, which writers alter to suit Avro.
//! Reading by the writer's own schema avoids all three, and skips unwanted statistics unallocated.

mod read;
mod write;

pub(crate) use read::{AvroType, Container, Cursor, Scalar};
pub(crate) use write::{Encoder, container};

const MAGIC: &[u8] = b"Obj\x01";
const SYNC_BYTES: usize = 16;
