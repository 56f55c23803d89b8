//! The zstd frame in a batch.

use alloc::vec::Vec;

use zstd_safe::{CCtx, CParameter, DCtx, FrameHeaderStatus, FrameType, ResetDirective};

use crate::error::{Error, Limit, Malformed};

/// A window of 2²⁴ bytes spans the largest prefix and the largest batch.
const MAX_WINDOW_LOG: u32 = 24;

/// The state of zstd, which is worth keeping from one frame to the next.
#[derive(Default)]
pub(crate) struct Encoder(CCtx<'static>);

impl Encoder {
    /// One frame of `content`, unless it would take more than `max` bytes.
    pub(crate) fn encode(
        &mut self,
        prefix: &[u8],
        content: &[u8],
        level: u8,
        max: usize,
    ) -> Option<Vec<u8>> {
        let mut parameters = alloc::vec![CParameter::CompressionLevel(level.into())];
        if !prefix.is_empty() {
            // A block and its base lie megabytes apart, which the usual tables do not span.
            parameters.push(CParameter::EnableLongDistanceMatching(true));
            parameters.push(CParameter::WindowLog(MAX_WINDOW_LOG));
        }
        self.0.reset(ResetDirective::SessionAndParameters).ok()?;
        parameters.into_iter().try_for_each(|it| self.0.set_parameter(it).map(drop)).ok()?;
        let mut frame = Vec::with_capacity(max);
        self.0.compress_with_prefix(&mut frame, content, prefix).ok()?;
        frame.shrink_to_fit();
        Some(frame)
    }
}

/// The content of `frame`, which must be `size` bytes. No more than that is allocated.
pub(super) fn decode(frame: &[u8], prefix: &[u8], size: usize) -> Result<Vec<u8>, Error> {
    let whole = zstd_safe::find_frame_compressed_size(frame) == Ok(frame.len());
    let header = match zstd_safe::get_frame_header(frame) {
        Ok(FrameHeaderStatus::Complete(header)) => Some(header),
        Err(code) if zstd_safe::is_error_kind(code, WINDOW_TOO_LARGE) => return Err(wide_window()),
        _ => None,
    };
    match header.filter(|header| header.frameType == FrameType::ZSTD_frame) {
        Some(header) if header.windowSize > 1 << MAX_WINDOW_LOG => return Err(wide_window()),
        Some(_) if whole => {}
        _ => return Err(Malformed("a batch does not hold exactly one zstd frame").into()),
    }
    let (mut context, mut content) = (DCtx::create(), Vec::with_capacity(size));
    match context.ref_prefix(prefix).and_then(|_| context.decompress(&mut content, frame)) {
        Ok(len) if len == size => Ok(content),
        _ => {
            Err(Malformed("a zstd frame is corrupt, or not of the size that its batch declares")
                .into())
        }
    }
}

const WINDOW_TOO_LARGE: zstd_safe::zstd_sys::ZSTD_ErrorCode =
    zstd_safe::zstd_sys::ZSTD_ErrorCode::ZSTD_error_frameParameter_windowTooLarge;

fn wide_window() -> Error {
    Error::limit(Limit::Window, 1 << MAX_WINDOW_LOG)
}
