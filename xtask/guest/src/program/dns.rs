//! As much of the DNS (RFC 1035) as it takes to answer one question with one address.

use std::net::Ipv4Addr;

const HEADER_BYTES: usize = 12;
const TYPE_A_IN_CLASS_IN: [u8; 4] = [0, 1, 0, 1];
const TTL_SECONDS: u32 = 60;

pub struct Query {
    /// In lower case, with no last dot.
    pub name: String,
    pub wants_ipv4: bool,
    /// The header and the question, which a reply repeats.
    head: Vec<u8>,
}

#[derive(Clone, Copy)]
pub enum Answer {
    Address(Ipv4Addr),
    /// The name may exist, but has no record of the type that was asked for.
    NoRecord,
    NoSuchName,
    Failure,
}

impl Query {
    pub fn parse(packet: &[u8]) -> Option<Self> {
        let (header, mut rest) = packet.split_at_checked(HEADER_BYTES)?;
        let is_one_plain_query = header[2] & 0xf8 == 0 && header[4..6] == [0, 1];
        if !is_one_plain_query {
            return None;
        }
        let mut labels = Vec::new();
        while let [length @ 1..64, after @ ..] = rest {
            let (label, after) = after.split_at_checked(usize::from(*length))?;
            labels.push(str::from_utf8(label).ok()?.to_ascii_lowercase());
            rest = after;
        }
        let (kind, rest) = rest.strip_prefix(&[0])?.split_first_chunk()?;
        let head = packet[..packet.len() - rest.len()].to_vec();
        Some(Self { name: labels.join("."), wants_ipv4: *kind == TYPE_A_IN_CLASS_IN, head })
    }

    pub fn reply(&self, answer: Answer) -> Vec<u8> {
        let code = match answer {
            Answer::Address(_) | Answer::NoRecord => 0,
            Answer::Failure => 2,
            Answer::NoSuchName => 3,
        };
        let mut reply = self.head.clone();
        // It is a response, with authority, from a server that recurses.
        reply[2] |= 0x84;
        reply[3] = 0x80 | code;
        reply[6..HEADER_BYTES].fill(0);
        if let Answer::Address(address) = answer {
            reply[7] = 1;
            // The record's name is a pointer to the question's.
            reply.extend([0xc0, HEADER_BYTES as u8]);
            reply.extend(TYPE_A_IN_CLASS_IN);
            reply.extend(TTL_SECONDS.to_be_bytes());
            reply.extend([0, 4]);
            reply.extend(address.octets());
        }
        reply
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_question_is_a_query() {
        let packet = b"\x12\x34\x01\x00\x00\x01\x00\x00\x00\x00\x00\x00\x01A\x04test\x00\x00\x01\x00\x01";
        let query = Query::parse(packet).unwrap();
        assert_eq!((query.name.as_str(), query.wants_ipv4), ("a.test", true));
        assert!((0..packet.len()).all(|end| Query::parse(&packet[..end]).is_none()));
        assert!(Query::parse(&query.reply(Answer::NoSuchName)).is_none());
    }
}
