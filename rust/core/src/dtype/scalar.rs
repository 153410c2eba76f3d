//! The numeric types that the copy engine can convert between.

/// NumPy's kinds, in the order in which a `same_kind` cast may move.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Class {
    Bool,
    Unsigned,
    Signed,
    Float,
    Complex,
}

macro_rules! scalars {
    ($($variant:ident $name:literal $size:literal $class:ident,)*) => {
        /// A numeric type, apart from its byte order.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Scalar {
            $(#[doc = concat!("`", $name, "`")] $variant,)*
        }

        impl Scalar {
            /// Every scalar type.
            pub const ALL: &[Scalar] = &[$(Self::$variant,)*];

            /// The name that NumPy or ml_dtypes gives it.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// Its size in bytes.
            pub const fn size(self) -> usize {
                match self { $(Self::$variant => $size,)* }
            }

            pub(crate) const fn class(self) -> Class {
                match self { $(Self::$variant => Class::$class,)* }
            }
        }
    };
}

scalars! {
    Bool "bool" 1 Bool,
    U8 "uint8" 1 Unsigned,
    U16 "uint16" 2 Unsigned,
    U32 "uint32" 4 Unsigned,
    U64 "uint64" 8 Unsigned,
    I8 "int8" 1 Signed,
    I16 "int16" 2 Signed,
    I32 "int32" 4 Signed,
    I64 "int64" 8 Signed,
    F16 "float16" 2 Float,
    F32 "float32" 4 Float,
    F64 "float64" 8 Float,
    C64 "complex64" 8 Complex,
    C128 "complex128" 16 Complex,
    Bf16 "bfloat16" 2 Float,
    F8E3M4 "float8_e3m4" 1 Float,
    F8E4M3 "float8_e4m3" 1 Float,
    F8E4M3B11Fnuz "float8_e4m3b11fnuz" 1 Float,
    F8E4M3Fn "float8_e4m3fn" 1 Float,
    F8E4M3Fnuz "float8_e4m3fnuz" 1 Float,
    F8E5M2 "float8_e5m2" 1 Float,
    F8E5M2Fnuz "float8_e5m2fnuz" 1 Float,
    F8E8M0Fnu "float8_e8m0fnu" 1 Float,
}

impl Scalar {
    /// The size of one real part: the unit of alignment and of byte swapping.
    pub(crate) const fn part_size(self) -> usize {
        match self.class() {
            Class::Complex => self.size() / 2,
            _ => self.size(),
        }
    }

    pub(crate) const fn is_float8(self) -> bool {
        matches!(self.class(), Class::Float) && self.size() == 1
    }
}
