//! The core's remedies, in Python's words.

use strideview::embed::Remedy::{self, *};

/// Continues the sentence that gives an error's cause.
pub(super) fn words(remedy: &Remedy) -> String {
    String::from(match remedy {
        Cast { rule, needed } => {
            return format!(" under casting='{rule}'. Pass casting='{needed}'.");
        }
        CopyThenReshape(shape) => return format!(". Use .copy().reshape{shape}."),
        ReinterpretAsBytes => ". Use .reinterpret('uint8') for the bytes.",
        CopyFirst => ". Use .copy() first.",
        CopyThenMerge => ". Rearrange without the merge, .copy(), and then merge.",
        CopyOrTakeBytes => ". Use .copy(), or .byte_view() for the bytes as they lie.",
        CopyToShared => ". Use .copy(memory='shared').",
        ReshapeToOne => ". Use .reshape(1) first.",
        ReadPlainly => ". Use .read() with a plain map.",
        Broadcast => ". Pass broadcast=True to repeat it.",
        PutChannelsLast => {
            ". Use .permute(1, 2, 0) on a tensor, or .transpose(1, 2, 0) on an array."
        }
        RepeatGrey => {
            ". Make a grey image RGB, by Pillow's .convert('RGB') or sv.frame(array, 'gray')."
        }
        PadSources => ". Pass pad= to fill out the shorter ones.",
        WaitForWindow => ". Unmap that first, or pass timeout= to wait.",
        GoThroughWindow => ". Unmap that first, or go through the window.",
        LeaseTheGaps => ". Map it with nbytes= to lease them too.",
        MapOrCopyToHeap => ". Use `with v.map() as w`, or .copy(memory='heap').",
        MapToWrite => ". Map it 'w'.",
        MapToReadAndCopy => ". Use mode 'r' and .copy().",
        WriteACopy => ". Write to a .copy().",
        ShareWithWorkers => {
            ". A worker can write views that were allocated with memory=\"shared\", and sent by \
             multiprocessing, joblib or a handle. Otherwise write to a .copy()."
        }
        KeepTensor => ". Name it in keep to leave it as it is, or choose a wider dtype.",
        SaveAsFloats => {
            ". Give a dtype to dequantise it, or use .reinterpret('uint8') for the bytes."
        }
    })
}
