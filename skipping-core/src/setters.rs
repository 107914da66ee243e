//! Options are `#[non_exhaustive]`, so that adding one breaks no program. Other crates therefore cannot write them as
//! struct literals, and chain `with_*` methods instead.

/// Writes one `with_*` method for each field that is listed as `method => field: kind`.
///
/// The kind is the field's type, or `names` for a list of strings. The method of an `Option<T>` takes a `T` too.
#[doc(hidden)]
#[macro_export]
macro_rules! setters {
    () => {};
    ($method:ident => $field:ident: names; $($rest:tt)*) => {
        $crate::setters!(
            @one $method, $field, value, impl IntoIterator<Item = impl Into<String>>,
            value.into_iter().map(Into::into).collect()
        );
        $crate::setters!($($rest)*);
    };
    ($method:ident => $field:ident: Option<Predicate>; $($rest:tt)*) => {
        $crate::setters!(@one $method, $field, value, impl Into<$crate::predicate::Predicate>, Some(value.into()));
        $crate::setters!($($rest)*);
    };
    ($method:ident => $field:ident: Option<$inner:ty>; $($rest:tt)*) => {
        $crate::setters!(@one $method, $field, value, impl Into<Option<$inner>>, value.into());
        $crate::setters!($($rest)*);
    };
    ($method:ident => $field:ident: $ty:ty; $($rest:tt)*) => {
        $crate::setters!(@one $method, $field, value, $ty, value);
        $crate::setters!($($rest)*);
    };
    (@one $method:ident, $field:ident, $argument:ident, $ty:ty, $stored:expr) => {
        #[doc = concat!("Sets [`Self::", stringify!($field), "`].")]
        #[must_use]
        pub fn $method(mut self, $argument: $ty) -> Self {
            self.$field = $stored;
            self
        }
    };
}
