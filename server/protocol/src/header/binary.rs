use ullage_dialect::scan::Text;

use crate::reader::Reader;
use crate::{Fields, Header, Language, WireError};

pub(super) fn parse(bytes: &[u8]) -> Result<Header<'_>, WireError> {
    let mut reader = Reader::new("binary header", bytes);
    let mut header = Header {
        code: i16::from_be_bytes(reader.array()?).into(),
        language: Language::from_code(u8::from_be_bytes(reader.array()?)),
        version: i16::from_be_bytes(reader.array()?).into(),
        opaque: reader.i32()?,
        flag: reader.i32()?,
        remark: match reader.long_bytes()? {
            [] => None,
            remark => Some(String::from_utf8_lossy(remark)),
        },
        fields: Fields::default(),
    };
    let fields = &mut header.fields;
    let mut entries = reader.section()?;
    while !entries.is_empty() {
        let name = text(entries.short_bytes()?, &mut fields.decoded);
        let value = text(entries.long_bytes()?, &mut fields.decoded);
        fields
            .push(name, value)
            .map_err(|problem| entries.malformed(problem))?;
    }
    Ok(header)
}

fn text<'a>(bytes: &'a [u8], decoded: &mut String) -> Text<'a> {
    match str::from_utf8(bytes) {
        Ok(text) => Text::Frame(text),
        Err(_) => Text::copied(&String::from_utf8_lossy(bytes), decoded),
    }
}
