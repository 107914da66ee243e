//! An array's own rows. A slice shares its elements, views and dictionary with the whole that it was cut from.

use arrow::array::{Array, ArrayRef, AsArray, OffsetSizeTrait, RecordBatch};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use skipping_core::error::Result;

/// The bytes of a batch's own rows, with every string spelled out.
pub fn batch_bytes(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|column| array_bytes(column)).sum()
}

fn array_bytes(array: &dyn Array) -> usize {
    let rows = array.len();
    let viewed = |views: &[u128]| views.iter().map(|&view| size_of::<u128>() + view as u32 as usize).sum();
    let shared = |values: &dyn Array| rows * array_bytes(values).div_ceil(values.len().max(1));
    let listed = |elements: ArrayRef| rows * size_of::<i32>() + array_bytes(&elements);
    match array.data_type() {
        DataType::Utf8View => viewed(array.as_string_view().views()),
        DataType::BinaryView => viewed(array.as_binary_view().views()),
        DataType::Dictionary(..) => shared(array.as_any_dictionary().values()),
        DataType::Struct(_) => array.as_struct().columns().iter().map(|member| array_bytes(member)).sum(),
        DataType::List(_) => listed(elements(array.as_list::<i32>().offsets(), array.as_list::<i32>().values())),
        DataType::LargeList(_) => listed(elements(array.as_list::<i64>().offsets(), array.as_list::<i64>().values())),
        DataType::FixedSizeList(..) => array_bytes(array.as_fixed_size_list().values()),
        DataType::Map(..) => listed(elements(array.as_map().offsets(), array.as_map().entries())),
        _ => array.to_data().get_slice_memory_size().unwrap_or_else(|_| array.get_array_memory_size()),
    }
}

/// The elements that these lists hold.
pub(crate) fn elements<O: OffsetSizeTrait>(offsets: &[O], all: &dyn Array) -> ArrayRef {
    let first = offsets[0].as_usize();
    let last = offsets[offsets.len() - 1].as_usize();
    all.slice(first, last - first)
}

/// The offsets of the same lists into their [`elements`].
pub(crate) fn own_offsets<O: OffsetSizeTrait>(offsets: &[O]) -> Result<OffsetBuffer<i32>> {
    let own = |offset: &O| (*offset - offsets[0]).as_usize();
    let narrow = |offset: usize| i32::try_from(offset).map_err(|_| ArrowError::OffsetOverflowError(offset));
    Ok(OffsetBuffer::new(offsets.iter().map(own).map(narrow).collect::<Result<_, _>>()?))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{DictionaryArray, LargeListArray, StringViewArray};
    use arrow::datatypes::{Field, Int32Type};

    use super::*;

    #[test]
    fn a_slice_is_measured_by_its_own_strings() {
        let text = "x".repeat(1000);
        let views: ArrayRef = Arc::new(StringViewArray::from_iter_values([&text; 100]));
        let element = Arc::new(Field::new_list_field(DataType::Utf8View, true));
        let lists = LargeListArray::new(element, OffsetBuffer::from_lengths([1; 100]), views.clone(), None);
        let coded = DictionaryArray::<Int32Type>::from_iter([text.as_str(); 100]);
        for array in [views, Arc::new(lists), Arc::new(coded)] {
            assert!((10_000..11_000).contains(&array_bytes(&array.slice(40, 10))), "{}", array.data_type());
        }
    }
}
