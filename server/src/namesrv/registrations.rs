//! What brokers ask of the name server.

use std::io::Read;
use std::time::Duration;

use ullage_protocol::body::{DataVersion, MASTER_ID, RegisterBroker, TopicConfig, TopicTable};
use ullage_protocol::{Fields, json};

use super::routes::{Member, Registration, name_taken};
use super::server::{NameServer, ORDER_NAMESPACE};
use crate::admin::replication::stock_slave_warning;
use crate::error::{RequestError, quote};
use crate::human::counted;
use crate::process::blocking;
use crate::serving::answer::Answer;
use crate::serving::service::{Outcome, Request};

/// This is RocketMQ's limit. Brokers register every 30 seconds, and may ask for a shorter one.
const MAX_SILENCE: Duration = Duration::from_secs(120);
const MAX_NAME_BYTES: usize = 300;
const MAX_FOLLOWERS: usize = 16;
const MAX_INFLATED_BYTES: u64 = 32 << 20;

impl NameServer {
    pub(super) async fn register_broker(&self, request: &Request<'_>) -> Outcome {
        let fields = &request.header.fields;
        let text = |field| short(field, fields.text(field)?).map(str::to_owned);
        let (name, address) = (text("brokerName")?, text("brokerAddr")?);
        let id = fields.parse("brokerId")?;
        let local = self.local_named(&name);
        if let Some(local) = local
            .filter(|_| id == MASTER_ID)
            .map(|local| local.describe())
        {
            // A broker may know its own name server by a name that it does not recognise.
            return match local.master_address() {
                Some(own) if own != address => Err(name_taken(&name, own)),
                _ => Ok(Answer::success()),
            };
        }
        let checksum = fields.optional("bodyCrc32")?.filter(|&sum: &u32| sum != 0);
        let is_compressed = fields.optional("compressed")?.unwrap_or(false);
        let table = {
            let (_turn, body) = (self.decoding.lock().await, request.body.to_vec());
            blocking(move || decode(&body, checksum, is_compressed)).await?
        };

        let timeout = fields.optional("heartbeatTimeoutMillis")?;
        let ha_address = fields.get("haServerAddr").unwrap_or_default();
        let pairs = |name| {
            let words = fields.get(name).unwrap_or_default().split_whitespace();
            words.filter_map(|it| it.split_once('='))
        };
        let followers = pairs("followers")
            .take(MAX_FOLLOWERS)
            .map(|(number, address)| {
                let number = number.parse().ok().filter(|&number| number > 0);
                let number = number
                    .ok_or_else(|| RequestError::invalid("a follower needs a number above 0"));
                Ok::<_, RequestError>((number?, short("a follower's address", address)?.to_owned()))
            });
        let outside_addresses =
            pairs("outsideAddresses")
                .take(MAX_FOLLOWERS + 1)
                .map(|(own, outside)| {
                    let [own, outside] = [own, outside].map(|it| short("an address", it));
                    Ok::<_, RequestError>((own?.to_owned(), outside?.to_owned()))
                });
        let (now, version) = (self.now(), table.data_version);
        let registration = Registration {
            cluster: text("clusterName")?,
            name: name.clone(),
            id,
            member: Member {
                address: address.clone(),
                ha_address: short("haServerAddr", ha_address)?.to_owned(),
                followers: followers.collect::<Result<_, _>>()?,
                outside_addresses: outside_addresses.collect::<Result<_, _>>()?,
                connection: request.connection,
                last_heard: now,
                timeout: timeout
                    .map_or(MAX_SILENCE, Duration::from_millis)
                    .min(MAX_SILENCE),
                version,
            },
        };
        let mut routes = self.routes.borrow_mut();
        let known = routes.hear(&name, &address, now);
        let topics = counted(table.topic_config_table.len() as u64, "topic");
        routes.register(registration, table)?;
        if id == MASTER_ID {
            self.master_registered.notify_waiters();
        }
        if local.is_some() {
            tracing::error!("{}", stock_slave_warning(&address));
        }
        if known != Some(version) {
            self.requester(request).has(format_args!(
                "registered broker {} at {} with {topics}",
                quote(&name),
                quote(&address)
            ));
        }

        // Brokers mark the topics that this lists as ordered.
        let answer = self.list_values(ORDER_NAMESPACE).unwrap_or_default();
        let master = match local {
            Some(local) => (local.describe().broker_addrs.remove(&MASTER_ID))
                .map(|address| (address, local.ha_address().unwrap_or_default())),
            None => (routes.master(&name)).map(|it| (it.address.clone(), it.ha_address.clone())),
        };
        Ok(match master.filter(|_| id != MASTER_ID) {
            Some((address, ha_address)) => answer
                .field("masterAddr", address)
                .field("haServerAddr", ha_address),
            None => answer,
        })
    }

    pub(super) fn unregister_broker(&self, request: &Request<'_>) -> Outcome {
        let fields = &request.header.fields;
        let (name, address) = (fields.text("brokerName")?, fields.text("brokerAddr")?);
        self.routes
            .borrow_mut()
            .unregister(name, address, self.now());
        self.requester(request).has(format_args!(
            "unregistered broker {} at {}",
            quote(name),
            quote(address)
        ));
        Ok(Answer::success())
    }

    /// Tells a broker whether it has to register again.
    pub(super) fn compare_versions(&self, fields: &Fields<'_>, its_own: DataVersion) -> Outcome {
        let known = self.hear_broker(fields)?;
        let answer = known.as_ref().map(Answer::json).unwrap_or_default();
        Ok(answer.field("changed", known != Some(its_own)))
    }

    pub(super) fn hear_broker(
        &self,
        fields: &Fields<'_>,
    ) -> Result<Option<DataVersion>, RequestError> {
        let (name, address) = (fields.text("brokerName")?, fields.text("brokerAddr")?);
        Ok(self.routes.borrow_mut().hear(name, address, self.now()))
    }
}

fn short<'a>(what: &str, text: &'a str) -> Result<&'a str, RequestError> {
    if text.len() > MAX_NAME_BYTES {
        return Err(RequestError::invalid(format!(
            "{what} may be {MAX_NAME_BYTES} bytes long"
        )));
    }
    Ok(text)
}

fn decode(
    body: &[u8],
    checksum: Option<u32>,
    is_compressed: bool,
) -> Result<TopicTable, RequestError> {
    let mut crc = flate2::Crc::new();
    crc.update(body);
    if checksum.is_some_and(|sum| sum != crc.sum() & 0x7FFF_FFFF) {
        return Err(RequestError::failed("the body does not match bodyCrc32"));
    }
    let table = match body {
        [] => TopicTable::default(),
        _ if is_compressed => inflate(body).ok_or_else(|| {
            RequestError::invalid(
                "the compressed body is damaged or too long; set compressedRegister=false",
            )
        })?,
        _ => json::from_slice::<RegisterBroker>(body)?.topic_config_serialize_wrapper,
    };
    for topic in table.topic_config_table.keys() {
        short("a topic's name", topic)?;
    }
    Ok(table)
}

/// A zlib stream: the version as JSON, a count, and for each topic `name read write perm …`. Each
/// text has its length before it. What follows the topics is of no use here.
fn inflate(body: &[u8]) -> Option<TopicTable> {
    fn number(stream: &mut impl Read) -> Option<u32> {
        let mut bytes = [0; 4];
        stream.read_exact(&mut bytes).ok()?;
        Some(u32::from_be_bytes(bytes))
    }
    fn text(stream: &mut impl Read) -> Option<String> {
        let (length, mut text) = (number(stream)?, String::new());
        let read = stream.take(length.into()).read_to_string(&mut text).ok()?;
        (read == length as usize).then_some(text)
    }
    let stream = &mut flate2::bufread::ZlibDecoder::new(body).take(MAX_INFLATED_BYTES);
    let data_version = json::from_slice(text(stream)?.as_bytes()).ok()?;
    let topics = (0..number(stream)?).map(|_| {
        let line = text(stream)?;
        let mut words = line.split(' ');
        let name = words.next()?;
        let mut next = || words.next()?.parse().ok();
        let config = TopicConfig {
            read_queue_nums: next()?,
            write_queue_nums: next()?,
            perm: next()?,
            ..TopicConfig::new(name, 0)
        };
        Some((name.to_owned(), config))
    });
    Some(TopicTable {
        data_version,
        topic_config_table: topics.collect::<Option<_>>()?,
    })
}
