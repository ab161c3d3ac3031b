//! What other brokers ask of the embedded name server.

use std::io::Read;
use std::time::Duration;

use ullage_protocol::body::{DataVersion, MASTER_ID, RegisterBroker, TopicConfig, TopicTable};
use ullage_protocol::{Fields, json};

use super::routes::{Member, Registration, name_taken};
use crate::broker::audit::Requester;
use crate::broker::control::requests::Outcome;
use crate::broker::control::{Control, Request};
use crate::broker::node::blocking;
use crate::broker::peer::{Answer, Peer};
use crate::broker::refused::{Refused, quote};
use crate::human::counted;

/// As in RocketMQ. Brokers register every 30 seconds, and may ask for less patience.
const MAX_SILENCE: Duration = Duration::from_secs(120);
const MAX_NAME_BYTES: usize = 300;
const MAX_INFLATED_BYTES: u64 = 32 << 20;
/// Brokers mark the topics that it lists as ordered.
const ORDER_NAMESPACE: &str = "ORDER_TOPIC_CONFIG";

impl Control {
    pub(in crate::broker::control) async fn register_broker(
        &self,
        request: &Request,
        peer: &Peer,
    ) -> Outcome {
        let fields = &request.header.fields;
        let text = |field| short(field, fields.text(field)?).map(str::to_owned);
        let (name, address, id) = (
            text("brokerName")?,
            text("brokerAddr")?,
            fields.parse("brokerId")?,
        );
        if name == self.node.settings.broker_name {
            // This broker may know its own name server by a name that it does not recognise.
            let own = self.node.advertised_address();
            return if address == own {
                Ok(Answer::success())
            } else {
                Err(name_taken(&name, &own))
            };
        }
        let checksum = fields.optional("bodyCrc32")?.filter(|&sum: &u32| sum != 0);
        let is_compressed = fields.optional("compressed")?.unwrap_or(false);

        // A later registration must not overtake this one.
        let _turn = peer.turn.lock().await;
        let table = {
            let (_thread, body) = (self.lookups.acquire().await, request.body.clone());
            blocking(move || decode(&body, checksum, is_compressed)).await?
        };
        if peer.is_closed() {
            return Err(Refused::failed("the connection has ended"));
        }
        let patience = fields
            .optional("heartbeatTimeoutMillis")?
            .map(Duration::from_millis);
        let member = Member {
            address,
            ha_address: short(
                "haServerAddr",
                fields.get("haServerAddr").unwrap_or_default(),
            )?
            .to_owned(),
            peer: peer.id,
            last_heard: self.node.clock.steady(),
            patience: patience.unwrap_or(MAX_SILENCE).min(MAX_SILENCE),
            version: table.data_version,
        };
        let mut routes = self.name_server.routes.borrow_mut();
        let registration = Registration {
            cluster: text("clusterName")?,
            name: name.clone(),
            id,
            member,
        };
        let (address, version) = (registration.member.address.clone(), table.data_version);
        let known = routes.hear(&name, &address, registration.member.last_heard);
        let topics = counted(table.topic_config_table.len() as u64, "topic");
        routes.register(registration, table)?;
        if known != Some(version) {
            Requester::of(&self.node, peer, &request.header, &request.body).has(format_args!(
                "registered broker {} at {} with {topics}",
                quote(&name),
                quote(&address)
            ));
        }

        let answer = self
            .name_server
            .key_values
            .list(ORDER_NAMESPACE)
            .unwrap_or_default();
        Ok(match routes.master(&name).filter(|_| id != MASTER_ID) {
            Some(master) => answer
                .field("masterAddr", &master.address)
                .field("haServerAddr", &master.ha_address),
            None => answer,
        })
    }

    pub(in crate::broker::control) async fn unregister_broker(
        &self,
        fields: &Fields<'_>,
        peer: &Peer,
        by: &Requester,
    ) -> Outcome {
        let _turn = peer.turn.lock().await;
        let mut routes = self.name_server.routes.borrow_mut();
        let (name, address) = (fields.text("brokerName")?, fields.text("brokerAddr")?);
        routes.unregister(name, address);
        by.has(format_args!(
            "unregistered broker {} at {}",
            quote(name),
            quote(address)
        ));
        Ok(Answer::success())
    }

    /// Tells a broker whether it has to register again.
    pub(in crate::broker::control) fn compare_versions(
        &self,
        fields: &Fields<'_>,
        its_own: DataVersion,
    ) -> Outcome {
        let known = self.hear_broker(fields)?;
        let answer = known.as_ref().map(Answer::json).unwrap_or_default();
        Ok(answer.field("changed", known != Some(its_own)))
    }

    pub(in crate::broker::control) fn hear_broker(
        &self,
        fields: &Fields<'_>,
    ) -> Result<Option<DataVersion>, Refused> {
        let (name, address) = (fields.text("brokerName")?, fields.text("brokerAddr")?);
        Ok(self
            .name_server
            .routes
            .borrow_mut()
            .hear(name, address, self.node.clock.steady()))
    }
}

fn short<'a>(what: &str, text: &'a str) -> Result<&'a str, Refused> {
    if text.len() > MAX_NAME_BYTES {
        return Err(Refused::invalid(format!(
            "{what} may be {MAX_NAME_BYTES} bytes long"
        )));
    }
    Ok(text)
}

fn decode(body: &[u8], checksum: Option<u32>, is_compressed: bool) -> Result<TopicTable, Refused> {
    let mut crc = flate2::Crc::new();
    crc.update(body);
    if checksum.is_some_and(|sum| sum != crc.sum() & 0x7FFF_FFFF) {
        return Err(Refused::failed("the body does not match bodyCrc32"));
    }
    let table = match body {
        [] => TopicTable::default(),
        _ if is_compressed => inflate(body).ok_or_else(|| {
            Refused::invalid(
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
