//! What a caller can do about an error.
//!
//! A remedy is a value, so that each language can name its own calls. The words here are Rust's.
//! Each continues the sentence that gives the cause.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the words below say what each means")]
pub enum Remedy {
    /// The rule in force and the one that is needed, as `Casting` prints them.
    Cast {
        rule: String,
        needed: String,
    },
    ReinterpretAsBytes,
    CopyFirst,
    CopyThenReshape(String),
    CopyThenMerge,
    CopyOrTakeBytes,
    CopyToShared,
    ReshapeToOne,
    ReadPlainly,
    Broadcast,
    PadSources,
    PutChannelsLast,
    RepeatGrey,
    WaitForWindow,
    GoThroughWindow,
    LeaseTheGaps,
    MapOrCopyToHeap,
    MapToWrite,
    MapToReadAndCopy,
    WriteACopy,
    ShareWithWorkers,
    SaveAsFloats,
    KeepTensor,
}

impl fmt::Display for Remedy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cast { rule, needed } => {
                return write!(
                    f,
                    " under the rule {rule}. Use cast_from, with the Casting {needed}."
                );
            }
            Self::ReinterpretAsBytes => ". Use reinterpret(DType::of::<u8>()) for the bytes.",
            Self::CopyFirst | Self::CopyThenReshape(_) => ". Use copy(Order::C) first.",
            Self::CopyThenMerge => ". Rearrange without the merge, copy(Order::C), and then merge.",
            Self::CopyOrTakeBytes => {
                ". Use copy(Order::C), or byte_view for the bytes as they lie."
            }
            Self::CopyToShared => ". Use copy(Allocation::default().shared()).",
            Self::ReshapeToOne => ". Use reshape(&[1]) first.",
            Self::ReadPlainly => ". Use read, with a plain map.",
            Self::Broadcast => ". Set copy_from's broadcast to repeat it.",
            Self::PutChannelsLast => ". Use transpose(&[1, 2, 0]).",
            Self::RepeatGrey => ". Broadcast a grey image to three channels.",
            Self::PadSources => ". Use pad_with to fill out the shorter ones.",
            Self::WaitForWindow => ". Unmap that first, or use map_timeout to wait.",
            Self::GoThroughWindow => ". Unmap that first, or go through Window::into_view.",
            Self::LeaseTheGaps => ". Map its byte_view to lease them too.",
            Self::MapOrCopyToHeap => ". Use map, or copy(Order::C).",
            Self::MapToWrite => ". Map it with Mode::Write.",
            Self::MapToReadAndCopy => ". Use FileMode::Read, and copy(Order::C).",
            Self::WriteACopy | Self::ShareWithWorkers => ". Write to a copy(Order::C).",
            Self::SaveAsFloats => ". Use Save::dtype to dequantise it.",
            Self::KeepTensor => ". Use Save::keep to leave it as it is.",
        })
    }
}
