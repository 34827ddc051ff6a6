//! Typed indices, so that the number of a table cannot be used as that of a register.

pub use oxc_index::{IndexVec, define_index_type, index_vec};

/// Declares index types that print as plain numbers. Each indexes its own `IndexVec`, and also a plain list that a
/// pass keeps beside it with one item for each id.
#[macro_export]
macro_rules! ids {
    ($($name:ident),*) => {$(
        $crate::ids::define_index_type! {
            #[derive(Default)]
            pub struct $name = usize;
            DISABLE_MAX_INDEX_CHECK = true;
            DEBUG_FORMAT = "{}";
            DISPLAY_FORMAT = "{}";
        }
        $crate::ids!(@indexes $name, Vec<T>);
        $crate::ids!(@indexes $name, [T]);
    )*};
    (@indexes $name:ident, $list:ty) => {
        impl<T> std::ops::Index<$name> for $list {
            type Output = T;

            #[inline]
            fn index(&self, id: $name) -> &T {
                &self[id.index()]
            }
        }

        impl<T> std::ops::IndexMut<$name> for $list {
            #[inline]
            fn index_mut(&mut self, id: $name) -> &mut T {
                &mut self[id.index()]
            }
        }
    };
}
