//! One flow's counters, and when a packet begins another flow in its place.

use flowsieve_udfs::kernels::network::{TCP, Tuple, UDP};
use serde::{Deserialize, Serialize};

use super::spread::Spread;
use crate::ingest::capture::Limits;
use crate::ingest::capture::packet::{ACK, FIN, Packet, RST, SYN};

// CICFlowMeter's thresholds. Times are in microseconds.
const SUBFLOW_GAP: i64 = 1_000_000;
const IDLE_GAP: i64 = 5_000_000;
const BULK_GAP: i64 = 1_000_000;
const BULK_PACKETS: i64 = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum End {
    #[default]
    Open,
    Closed,
    Idle,
    Active,
    Reused,
    Evicted,
}

/// What outlasts an active time-out.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Connection {
    /// From the source to the destination.
    pub tuple: Tuple,
    /// The source is the second end of the undirected tuple.
    is_reversed: bool,
    pub start: i64,
    /// Every flag that each side has sent.
    sent: [u8; 2],
    syn_sequence: u32,
}

/// In this order, so that what every packet touches lies together.
#[repr(C)]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Flow {
    pub last: i64,
    pub start: i64,
    pub connection: Connection,
    pub row_id: u64,
    pub vlan: Option<u16>,
    pub end: End,
    pub lengths: Spread,
    pub gaps: Spread,
    /// Pauses that part its subflows.
    pub pauses: i64,
    /// The source's, and the destination's.
    pub sides: [Side; 2],
    run: Run,
    active_since: i64,
    pub active: Spread,
    pub idle: Spread,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Side {
    /// Of payloads.
    pub lengths: Spread,
    pub gaps: Spread,
    last: i64,
    pub ip_bytes: i64,
    pub header_bytes: i64,
    pub data_packets: u32,
    pub least_header: u8,
    pub first_window: u16,
    flags: [u32; 8],
    pub bulks: i64,
    pub in_bulk: Amount,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Amount {
    pub packets: i64,
    pub bytes: i64,
    pub micros: i64,
}

/// Payloads in one direction, with no pause and none in the other.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Run {
    side: usize,
    last: i64,
    packets: i64,
    /// What is not yet counted as a bulk.
    uncounted: Amount,
}

impl Connection {
    fn new(packet: &Packet, is_reversed: bool) -> Self {
        // A server answers with SYN and ACK, even where the client's SYN was missed.
        let is_answer = packet.flags & (SYN | ACK) == SYN | ACK;
        let tuple = if is_answer { packet.tuple.reversed() } else { packet.tuple };
        Self { tuple, is_reversed: is_reversed != is_answer, start: packet.time, ..Self::default() }
    }

    pub fn is_closed(&self) -> bool {
        let [source, destination] = self.sent;
        (source | destination) & RST != 0 || source & destination & FIN != 0
    }

    /// In the words of Zeek's `conn_state`.
    fn state(&self, is_answered: bool) -> &'static str {
        let [syn, fin, rst] = [SYN, FIN, RST].map(|flag| self.sent.map(|sent| sent & flag != 0));
        match (self.tuple.protocol, syn, fin, rst) {
            (UDP, ..) if is_answered => "SF",
            (UDP, ..) => "S0",
            (TCP, [true, false], _, [_, true]) => "REJ",
            (TCP, [true, false], _, [true, _]) => "RSTOS0",
            (TCP, [true, false], [true, false], _) => "SH",
            (TCP, [true, false], ..) if !is_answered => "S0",
            (TCP, _, [true, true], _) => "SF",
            (TCP, [false, true], _, [_, true]) => "RSTRH",
            (TCP, [false, true], [false, true], _) => "SHR",
            (TCP, _, _, [true, _]) => "RSTO",
            (TCP, _, _, [_, true]) => "RSTR",
            (TCP, [true, true], [true, _], _) => "S2",
            (TCP, [true, true], [_, true], _) => "S3",
            (TCP, [true, true], ..) => "S1",
            _ => "OTH",
        }
    }
}

impl Flow {
    /// The flow that `packet` begins, before it is added.
    pub fn new(packet: &Packet, is_reversed: bool, goes_on: Option<Connection>) -> Box<Self> {
        let Packet { time, row_id, vlan, .. } = *packet;
        let connection = goes_on.unwrap_or_else(|| Connection::new(packet, is_reversed));
        Box::new(Self { connection, row_id, vlan, start: time, last: time, active_since: time, ..Self::default() })
    }

    pub fn state(&self) -> &'static str {
        self.connection.state(self.sides[1].lengths.count > 0)
    }

    /// Why it ends before `packet`, if it does. What follows a close, but for a SYN, still belongs to it.
    #[inline]
    pub fn ended_by(&self, packet: &Packet, is_reversed: bool, limits: &Limits) -> Option<End> {
        if packet.time - self.last > limits.idle || self.start - packet.time > limits.idle {
            Some(End::Idle)
        } else if packet.flags & (SYN | ACK) == SYN && self.is_over_at(packet, is_reversed) {
            Some(End::Reused)
        } else {
            (packet.time - self.start >= limits.active && !self.connection.is_closed()).then_some(End::Active)
        }
    }

    /// Whether a SYN opens another connection, and neither repeats this one's nor comes after its answer.
    fn is_over_at(&self, syn: &Packet, is_reversed: bool) -> bool {
        let Connection { sent, syn_sequence, .. } = self.connection;
        let is_source = is_reversed == self.connection.is_reversed;
        let is_other = match sent.map(|sent| sent & SYN != 0) {
            [true, _] => is_source && syn.sequence != syn_sequence,
            [false, true] => false,
            [false, false] => syn.time > self.last,
        };
        is_other || (sent[0] | sent[1]) & (FIN | RST) != 0
    }

    pub fn finish(mut self: Box<Self>, end: End) -> Box<Self> {
        self.end = if self.connection.is_closed() { End::Closed } else { end };
        self
    }

    #[inline]
    pub fn add(&mut self, packet: &Packet, is_reversed: bool) {
        let (which, length) =
            (usize::from(is_reversed != self.connection.is_reversed), i64::from(packet.payload_bytes));
        // A packet that is stored far out of order counts as simultaneous with the one before it.
        let time = packet.time.max(self.last);
        if self.lengths.count > 0 {
            let gap = time - self.last;
            self.gaps.add(gap);
            self.pauses += i64::from(gap > SUBFLOW_GAP);
            if gap > IDLE_GAP {
                if self.last > self.active_since {
                    self.active.add(self.last - self.active_since);
                }
                self.idle.add(gap);
                self.active_since = time;
            }
        }
        (self.start, self.last) = (self.start.min(packet.time), time);
        self.connection.start = self.connection.start.min(packet.time);
        self.lengths.add(length);
        self.connection.sent[which] |= packet.flags;
        if packet.flags & SYN != 0 && which == 0 {
            self.connection.syn_sequence = packet.sequence;
        }
        self.sides[which].add(packet, time);
        if length > 0 {
            self.add_to_run(which, length, time);
        }
    }

    #[inline]
    fn add_to_run(&mut self, which: usize, length: i64, time: i64) {
        let (run, side) = (&mut self.run, &mut self.sides[which]);
        if run.packets == 0 || run.side != which || time - run.last > BULK_GAP {
            *run = Run { side: which, last: time, ..Run::default() };
        }
        run.uncounted.add(Amount { packets: 1, bytes: length, micros: time - run.last });
        (run.packets, run.last) = (run.packets + 1, time);
        if run.packets >= BULK_PACKETS {
            side.bulks += i64::from(run.packets == BULK_PACKETS);
            side.in_bulk.add(std::mem::take(&mut run.uncounted));
        }
    }
}

impl Side {
    #[inline]
    fn add(&mut self, packet: &Packet, time: i64) {
        if self.lengths.count == 0 {
            (self.least_header, self.first_window) = (packet.header_bytes, packet.window);
        } else {
            self.gaps.add(time - self.last);
        }
        self.last = time;
        self.lengths.add(packet.payload_bytes.into());
        self.ip_bytes += i64::from(packet.ip_bytes);
        self.header_bytes += i64::from(packet.header_bytes);
        self.least_header = self.least_header.min(packet.header_bytes);
        self.data_packets += u32::from(packet.payload_bytes > 0);
        self.flags.iter_mut().enumerate().for_each(|(bit, count)| *count += u32::from(packet.flags & 1 << bit != 0));
    }

    /// Its packets with this flag.
    pub fn flagged(&self, flag: u8) -> i64 {
        self.flags[flag.trailing_zeros() as usize].into()
    }
}

impl Amount {
    fn add(&mut self, more: Self) {
        *self = Self {
            packets: self.packets + more.packets,
            bytes: self.bytes + more.bytes,
            micros: self.micros + more.micros,
        };
    }
}
