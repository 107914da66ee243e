//! Rows to write, through the Arrow PyCapsule interface.
//!
//! Arrow's own reader of such streams shows the values under a row that is null as a whole, and panics on a
//! sliced struct inside a struct. Both happen before it gives the batch out, so they cannot be mended afterwards.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};

use arrow::array::{Array, ArrayData, RecordBatch, RecordBatchReader, StructArray, make_array};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi_and_data_type};
use arrow::ffi_stream::FFI_ArrowArrayStream;
use operations::api::{Error, ErrorKind};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::calls::exception;

type Getter<T> = Option<unsafe extern "C" fn(*mut FFI_ArrowArrayStream, *mut T) -> c_int>;

pub(crate) struct Input {
    stream: FFI_ArrowArrayStream,
    schema: SchemaRef,
}

impl Input {
    pub(crate) fn new(data: &Bound<'_, PyAny>) -> PyResult<Self> {
        let capsule = data.call_method0("__arrow_c_stream__")?.cast_into::<PyCapsule>()?;
        let pointer = capsule.pointer_checked(Some(c"arrow_array_stream"))?;
        // SAFETY: a capsule of this name holds a stream. It is moved out, and leaves a released one behind.
        let mut stream = unsafe { FFI_ArrowArrayStream::from_raw(pointer.cast().as_ptr()) };
        let schema = get(stream.get_schema, &mut stream, FFI_ArrowSchema::empty());
        let unreadable = |cause: ArrowError| {
            let error = Error::new(ErrorKind::InvalidData, format!("cannot take the rows: {cause}"));
            exception(data.py(), &error.hint("give a table or frame whose columns have Arrow's standard types"))
        };
        Ok(Self { schema: schema.and_then(|schema| Schema::try_from(&schema)).map_err(unreadable)?.into(), stream })
    }

    fn next_batch(&mut self) -> Result<Option<RecordBatch>, ArrowError> {
        let array = loop {
            match get(self.stream.get_next, &mut self.stream, FFI_ArrowArray::empty())? {
                array if array.is_released() => return Ok(None),
                array if array.is_empty() => {}
                array => break array,
            }
        };
        // SAFETY: the interface has every array follow the stream's schema.
        let data = unsafe { from_ffi_and_data_type(array, DataType::Struct(self.schema.fields().clone()))? };
        let rows = StructArray::from(without_offsets(data));
        if rows.null_count() > 0 {
            let message = "a row is null as a whole; give a table or frame, not a column of structs";
            return Err(ArrowError::ExternalError(Error::new(ErrorKind::InvalidData, message).into()));
        }
        RecordBatch::try_new(self.schema.clone(), rows.into_parts().1).map(Some)
    }
}

impl Iterator for Input {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_batch().transpose()
    }
}

impl RecordBatchReader for Input {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}

/// Has one of the stream's own callbacks fill `out`.
fn get<T>(getter: Getter<T>, stream: &mut FFI_ArrowArrayStream, mut out: T) -> Result<T, ArrowError> {
    let failed = |message: String| ArrowError::CDataInterface(message);
    let (Some(getter), Some(_)) = (getter, stream.release) else {
        return Err(failed("the stream is used up".into()));
    };
    // SAFETY: the stream is not released, and its message is copied before it is called again.
    unsafe {
        match getter(stream, &mut out) {
            0 => Ok(out),
            code => {
                let message = stream.get_last_error.map(|get| get(stream)).filter(|message| !message.is_null());
                Err(failed(message.map_or(format!("error {code}"), |own| CStr::from_ptr(own).to_string_lossy().into())))
            }
        }
    }
}

/// The same values, with the offset of each struct and fixed-size list moved into its members. Nothing is copied.
fn without_offsets(data: ArrayData) -> ArrayData {
    let offset = data.offset();
    let rows = data.len();
    let width = match *data.data_type() {
        DataType::Struct(_) => Some(1),
        DataType::FixedSizeList(_, width) => Some(width as usize),
        _ => None,
    };
    let own = |member: ArrayData| match width {
        Some(width) => make_array(member).slice(offset * width, rows * width).to_data(),
        None => member,
    };
    let members = data.child_data().iter().cloned().map(without_offsets).map(own).collect();
    let builder = data.into_builder().child_data(members).offset(if width.is_some() { 0 } else { offset });
    // SAFETY: every row has the values that it had. Its validity bits have an offset of their own.
    unsafe { builder.build_unchecked() }
}
