use crate::fields::{parse_optional, parse_value};
use crate::{FieldError, Fields, FromField, request};

/// The long names, in the order of the letters `a` to `m` that stand for them.
const NAMES: [&str; 13] = [
    "producerGroup",
    "topic",
    "defaultTopic",
    "defaultTopicQueueNums",
    "queueId",
    "sysFlag",
    "bornTimestamp",
    "flag",
    "properties",
    "reconsumeTimes",
    "unitMode",
    "maxReconsumeTimes",
    "batch",
];

/// What clients ask for unless they are told otherwise.
const USUAL_QUEUE_COUNT: i32 = 4;

/// The header fields of any kind of send. Those that RocketMQ can do without may be absent.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct SendFields<'a> {
    pub producer_group: &'a str,
    pub topic: &'a str,
    /// The topic whose settings a new topic inherits.
    pub default_topic: &'a str,
    pub default_queue_count: i32,
    /// Negative if the broker is to choose.
    pub queue_id: i32,
    pub sys_flag: i32,
    pub born_timestamp: i64,
    pub flag: i32,
    /// `key 0x01 value` pairs, joined by `0x02`.
    pub properties: &'a str,
    pub reconsume_times: i32,
    pub max_reconsume_times: Option<i32>,
    /// Whether the body is a [`batch`](crate::batch). This decides, not the request code.
    pub batch: bool,
}

impl<'a> SendFields<'a> {
    /// The request `code` tells whether the fields have long names or letters.
    pub fn parse(code: i32, fields: &'a Fields<'_>) -> Result<Self, FieldError> {
        let long_names = matches!(code, request::SEND_MESSAGE | request::SEND_REPLY_MESSAGE);
        let mut values = Values([None; NAMES.len()]);
        for (name, value) in fields.iter() {
            let index = match name.as_bytes() {
                _ if long_names => NAMES.iter().position(|long| *long == name),
                &[letter @ b'a'..=b'm'] => Some(index_of(letter)),
                _ => None,
            };
            if let Some(index) = index {
                values.0[index] = Some(value);
            }
        }
        Ok(Self {
            producer_group: values.get(b'a').unwrap_or_default(),
            topic: values.text(b'b')?,
            default_topic: values.get(b'c').unwrap_or_default(),
            default_queue_count: values.optional(b'd')?.unwrap_or(USUAL_QUEUE_COUNT),
            queue_id: values.number(b'e')?,
            sys_flag: values.number(b'f')?,
            born_timestamp: values.number(b'g')?,
            flag: values.number(b'h')?,
            properties: values.get(b'i').unwrap_or_default(),
            reconsume_times: values.optional(b'j')?.unwrap_or(0),
            max_reconsume_times: values.optional(b'l')?,
            batch: values.optional(b'm')?.unwrap_or(false),
        })
    }
}

/// The fields' values, by letter.
struct Values<'a>([Option<&'a str>; NAMES.len()]);

impl<'a> Values<'a> {
    #[inline]
    fn get(&self, letter: u8) -> Option<&'a str> {
        self.0[index_of(letter)]
    }

    #[inline]
    fn text(&self, letter: u8) -> Result<&'a str, FieldError> {
        self.get(letter)
            .ok_or_else(|| FieldError::missing(NAMES[index_of(letter)]))
    }

    #[inline]
    fn number<T: FromField>(&self, letter: u8) -> Result<T, FieldError> {
        parse_value(NAMES[index_of(letter)], self.text(letter)?)
    }

    #[inline]
    fn optional<T: FromField>(&self, letter: u8) -> Result<Option<T>, FieldError> {
        parse_optional(NAMES[index_of(letter)], self.get(letter))
    }
}

fn index_of(letter: u8) -> usize {
    usize::from(letter - b'a')
}
