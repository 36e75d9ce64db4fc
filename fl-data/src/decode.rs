//! Turning bytes into text.

use std::borrow::Cow;
use std::io::{self, BufRead, Read};
use std::path::Path;

use encoding_rs::{UTF_16BE, UTF_16LE, WINDOWS_1252};
use encoding_rs_io::DecodeReaderBytesBuilder;
use fl_core::config::{Setting, Value};
use fl_core::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::files;

/// The note for a file that [`text`] found not to be UTF-8.
pub const LEGACY: &str =
    "Text that is not UTF-8 was read as Windows-1252; data.encoding names another encoding.";

/// The value of the key `encoding`: a label of the WHATWG Encoding Standard, or Python's name.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Encoding(String);

impl Encoding {
    fn find(&self) -> Option<&'static encoding_rs::Encoding> {
        let dashed = self.0.to_lowercase().replace(['_', ' '], "-");
        let bare = dashed.replace('-', "");
        let alias = match &*bare {
            "utf8sig" => "utf-8",
            "utf16le" => "utf-16le",
            "utf16be" => "utf-16be",
            "cp874" => "windows-874",
            "cp932" | "shiftjis" => "shift_jis",
            "cp936" => "gbk",
            "cp949" | "euckr" => "euc-kr",
            "cp950" => "big5",
            "eucjp" => "euc-jp",
            "latin9" => "iso-8859-15",
            "macroman" => "macintosh",
            bare => bare,
        };
        let find = |label: &str| encoding_rs::Encoding::for_label_no_replacement(label.as_bytes());
        [&self.0, &dashed, alias].into_iter().find_map(find)
    }
}

impl Setting for Encoding {
    fn expected() -> String {
        "an encoding in quotes, such as \"utf-8\", \"windows-1251\", \"gbk\" or \"shift_jis\""
            .into()
    }

    fn parse(value: &Value, _: &Path) -> Result<Self> {
        let known = value.as_str().map(|label| Self(label.into()));
        (known.filter(|it| it.find().is_some())).ok_or_else(|| Self::mismatch(value))
    }

    fn to_value(&self) -> Option<Value> {
        Some(self.0.as_str().into())
    }
}

/// A file's text as UTF-8, with no byte-order mark. With no such mark and no `encoding`, the bytes
/// come as they are, for [`text`] to decode.
pub fn open(path: &Path, encoding: Option<&Encoding>) -> Result<impl Read + use<>> {
    let mut file = files::open(path)?;
    // The first release read UTF-16 without its mark, which no decoder looks for.
    let unmarked = match file.fill_buf() {
        Ok([1..=255, 0, 1..=255, 0, ..]) => Some(UTF_16LE),
        Ok([0, 1..=255, 0, 1..=255, ..]) => Some(UTF_16BE),
        Ok(_) => None,
        Err(cause) => return Err(Error::reading(path, files::damaged(cause))),
    };
    let text = DecodeReaderBytesBuilder::new()
        .encoding(encoding.and_then(Encoding::find).or(unmarked))
        .bom_override(true)
        .strip_bom(true)
        .utf8_passthru(true)
        .build(file);
    Ok(Checked(text, encoding.map(|it| it.0.clone())))
}

/// Refuses what the decoder replaced: anywhere if the encoding was named, and else a last
/// character that is cut in two.
struct Checked<R>(R, Option<String>);

impl<R: Read> Read for Checked<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let count = (self.0.read(out)).map_err(|cause| io::Error::other(files::damaged(cause)))?;
        let (read, replaced) = (&out[..count], "\u{fffd}".as_bytes());
        match &self.1 {
            Some(name) if read.windows(3).any(|bytes| bytes == replaced) => Err(io::Error::other(
                format!("it is not {name}, as data.encoding says"),
            )),
            _ if read == replaced => Err(io::Error::other("its last character is cut off")),
            _ => Ok(count),
        }
    }
}

/// Bytes as UTF-8 or, failing that, as Windows-1252. Only the second is owned.
pub fn text(bytes: &[u8]) -> Cow<'_, str> {
    match str::from_utf8(bytes) {
        Ok(text) => text.into(),
        Err(_) => WINDOWS_1252.decode_without_bom_handling(bytes).0,
    }
}
