//! Spark's user-defined types, such as its ML vectors. The schema has `{"type": "udt", "sqlType": …}`, and the files
//! hold the `sqlType`. The kernel cannot parse such a schema, so it is given another, and the table keeps its own.

use serde_json::{Value as Json, json};

/// The key in a field's metadata that marks it as having a user-defined type, or as being inside one. Spark gives the
/// members of such a type no column mapping and no statistics.
pub(crate) const MARK: &str = "lakeskip.userDefined";

/// The key under which the kernel's schema carries the table's own.
const ORIGINAL: &str = "lakeskip.original";

/// Whether a schema's text may have a user-defined type.
pub(crate) fn may_be_in(text: &str) -> bool {
    text.contains("sqlType")
}

/// A schema for the kernel, in which each user-defined type is binary: one leaf without bounds, as it is to Spark.
pub(crate) fn for_kernel(text: &str) -> Option<String> {
    let mut schema = parsed(text)?;
    replace_each(&mut schema, &|_| json!("binary"));
    schema.as_object_mut()?.insert(ORIGINAL.into(), text.into());
    Some(schema.to_string())
}

/// The table's own schema, if this text is one that [`for_kernel`] made.
pub(crate) fn original(text: &str) -> Option<String> {
    Some(parsed(text)?.get(ORIGINAL)?.as_str()?.to_owned())
}

/// The schema with the types that the files hold.
pub(crate) fn as_stored(text: &str) -> Option<String> {
    let mut schema = parsed(text)?;
    replace_each(&mut schema, &|mut stored| {
        mark_members(&mut stored);
        stored
    });
    Some(schema.to_string())
}

fn parsed(text: &str) -> Option<Json> {
    if may_be_in(text) { serde_json::from_str(text).ok() } else { None }
}

fn is_user_defined(ty: &Json) -> bool {
    ty["type"] == "udt"
}

/// Replaces each user-defined type with what `replacement` makes of its stored type, innermost first.
fn replace_each(ty: &mut Json, replacement: &dyn Fn(Json) -> Json) {
    if is_user_defined(ty) {
        let mut stored = ty["sqlType"].take();
        replace_each(&mut stored, replacement);
        *ty = replacement(stored);
        return;
    }
    fields_of(ty).filter(|field| is_user_defined(&field["type"])).for_each(mark);
    each_inner_type(ty, &|inner| replace_each(inner, replacement));
}

fn mark_members(ty: &mut Json) {
    fields_of(ty).for_each(mark);
    each_inner_type(ty, &mark_members);
}

fn mark(field: &mut Json) {
    if let Some(metadata) = field.get_mut("metadata").and_then(Json::as_object_mut) {
        metadata.insert(MARK.into(), true.into());
    }
}

fn fields_of(ty: &mut Json) -> impl Iterator<Item = &mut Json> {
    ty.get_mut("fields").and_then(Json::as_array_mut).into_iter().flatten()
}

fn each_inner_type(ty: &mut Json, visit: &dyn Fn(&mut Json)) {
    fields_of(ty).filter_map(|field| field.get_mut("type")).for_each(visit);
    for key in ["elementType", "keyType", "valueType"] {
        ty.get_mut(key).into_iter().for_each(visit);
    }
}
