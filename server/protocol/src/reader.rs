use crate::WireError;

/// A checked cursor over big-endian bytes.
#[derive(Clone, Debug)]
pub(crate) struct Reader<'a> {
    /// What the bytes are meant to be, for errors.
    what: &'static str,
    rest: &'a [u8],
    /// The position just past `rest`, counted from the start of the outermost reader.
    end: usize,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(what: &'static str, rest: &'a [u8]) -> Self {
        let end = rest.len();
        Self { what, rest, end }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    pub(crate) fn bytes(&mut self, count: usize) -> Result<&'a [u8], WireError> {
        self.rest
            .split_off(..count)
            .ok_or_else(|| self.malformed("a length runs past the end"))
    }

    pub(crate) fn array<const N: usize>(&mut self) -> Result<[u8; N], WireError> {
        let (first, rest) = self
            .rest
            .split_first_chunk()
            .ok_or_else(|| self.malformed("it ends too early"))?;
        self.rest = rest;
        Ok(*first)
    }

    pub(crate) fn i32(&mut self) -> Result<i32, WireError> {
        self.array().map(i32::from_be_bytes)
    }

    /// Bytes that follow their 16-bit count.
    pub(crate) fn short_bytes(&mut self) -> Result<&'a [u8], WireError> {
        let count = u16::from_be_bytes(self.array()?);
        self.bytes(count.into())
    }

    /// Bytes that follow their 32-bit count.
    pub(crate) fn long_bytes(&mut self) -> Result<&'a [u8], WireError> {
        let count = u32::from_be_bytes(self.array()?);
        self.bytes(count as usize)
    }

    /// A reader confined to the bytes that follow their 32-bit count.
    pub(crate) fn section(&mut self) -> Result<Self, WireError> {
        let rest = self.long_bytes()?;
        let (what, end) = (self.what, self.position());
        Ok(Self { what, rest, end })
    }

    /// Reads one item after another. An error is the last thing yielded.
    pub(crate) fn items<T>(
        mut self,
        read: impl Fn(&mut Self) -> Result<T, WireError>,
    ) -> impl Iterator<Item = Result<T, WireError>> {
        std::iter::from_fn(move || {
            (!self.is_empty()).then(|| read(&mut self).inspect_err(|_| self.rest = &[]))
        })
    }

    #[cold]
    pub(crate) fn malformed(&self, problem: &'static str) -> WireError {
        let (what, at) = (self.what, self.position());
        WireError::Malformed { what, at, problem }
    }

    pub(crate) fn position(&self) -> usize {
        self.end - self.rest.len()
    }
}
