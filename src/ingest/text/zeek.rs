//! Zeek's TSV, whose comments name its columns.

use memchr::memmem;

/// IoT-23 joins its last fields with this.
const SPACES: &str = "   ";

#[derive(Debug)]
pub struct Header {
    pub separator: u8,
    /// Which log it is, such as `conn`.
    pub path: Option<String>,
    pub fields: Vec<String>,
    is_spaced: bool,
}

impl Header {
    pub fn read(head: &[u8]) -> Option<Self> {
        let lines = head.trim_ascii_start().split(|&byte| byte == b'\n').take_while(|line| line.starts_with(b"#"));
        let lines: Vec<_> = lines.map(|line| String::from_utf8_lossy(line.trim_ascii_end())).collect();
        let value = |key: &str| lines.iter().find_map(|line| line.strip_prefix(key));
        let fields = value("#fields")?;
        let separator = fields.bytes().next().filter(|byte| b"\t,;| ".contains(byte))?;
        let split = |line: &str| -> Vec<String> {
            line[1..].split(char::from(separator)).flat_map(|part| part.split(SPACES)).map(str::to_owned).collect()
        };
        let path =
            value("#path").and_then(|path| Some(path.get(1..)?.trim_end_matches(char::from(separator)).to_owned()));
        Some(Self { separator, path, fields: split(fields), is_spaced: fields.contains(SPACES) })
    }

    /// Gives whole lines one separator, and one spelling of no value.
    pub fn respell(&self, bytes: &mut Vec<u8>) {
        replace(bytes, b"(empty)", b'-');
        if self.is_spaced {
            replace(bytes, SPACES.as_bytes(), self.separator);
        }
    }
}

fn replace(bytes: &mut Vec<u8>, word: &[u8], by: u8) {
    let (finder, mut read, mut written) = (memmem::Finder::new(word), 0, 0);
    while let Some(before) = finder.find(&bytes[read..]) {
        bytes.copy_within(read..read + before, written);
        bytes[written + before] = by;
        (read, written) = (read + before + word.len(), written + before + 1);
    }
    bytes.drain(written..read);
}
