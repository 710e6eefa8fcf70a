//! The limit on a value's size, checked on its text.
//!
//! A `Value` can take sixteen times the memory of its text, so this comes before one is built.

use std::io::{self, ErrorKind, Write};

use serde_json::Serializer;
use serde_json::ser::{CompactFormatter, Formatter};

use super::{Coded, MAX_BYTES, MAX_DEPTH};

/// Counts bytes down, and keeps none.
pub struct Room(usize);

impl Write for Room {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 = self.0.checked_sub(bytes.len()).ok_or(ErrorKind::FileTooLarge)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Stops at a depth that the encoder refuses, before the stack runs out.
pub struct Levels(usize);

impl Levels {
    fn enter(&mut self) -> io::Result<()> {
        self.0 = self.0.checked_sub(1).ok_or(ErrorKind::InvalidData)?;
        Ok(())
    }
}

impl Formatter for Levels {
    fn begin_array<W: Write + ?Sized>(&mut self, to: &mut W) -> io::Result<()> {
        self.enter().and(CompactFormatter.begin_array(to))
    }

    fn end_array<W: Write + ?Sized>(&mut self, to: &mut W) -> io::Result<()> {
        self.0 += 1;
        CompactFormatter.end_array(to)
    }

    fn begin_object<W: Write + ?Sized>(&mut self, to: &mut W) -> io::Result<()> {
        self.enter().and(CompactFormatter.begin_object(to))
    }

    fn end_object<W: Write + ?Sized>(&mut self, to: &mut W) -> io::Result<()> {
        self.0 += 1;
        CompactFormatter.end_object(to)
    }
}

/// Any other fault of the value is left to the encoder, which has the words for it.
pub fn check(
    write: impl FnOnce(&mut Serializer<Room, Levels>) -> serde_json::Result<()>,
) -> Coded<()> {
    match write(&mut Serializer::with_formatter(Room(MAX_BYTES), Levels(MAX_DEPTH + 1))) {
        Err(error) if error.io_error_kind() == Some(ErrorKind::FileTooLarge) => Err(format!(
            "its JSON is over {} MiB; keep the bytes in an `Attachment`, from `cx.attach`",
            MAX_BYTES >> 20
        )),
        _ => Ok(()),
    }
}
