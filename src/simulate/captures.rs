//! The flows as packets, in rotated pcap files that keep only the headers.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use chrono::DateTime;
use etherparse::{EtherType, Ethernet2Header, IpNumber, Ipv4Header, TcpHeader, UdpHeader};
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use super::traffic::Outcome;
use super::{Flow, Simulation, micros};
use crate::error::{Error, Result};
use crate::ingest::capture::SECOND;
use crate::ingest::capture::packet::{ACK, FIN, PSH, RST, SYN};

const ROTATION: i64 = 6 * 3600 * SECOND;
/// Microsecond pcap, version 2.4, with a snapshot length of 54, of Ethernet.
const FILE_HEADER: [u32; 6] = [0xa1b2_c3d4, 0x0004_0002, 0, 0, 54, 1];

struct Packet {
    time: i64,
    /// The sender's, and the receiver's.
    ends: [([u8; 4], u16); 2],
    /// `None` in UDP.
    flags: Option<u8>,
    numbers: [u32; 2],
    payload: u16,
}

/// Returns the counts of files and of packets.
pub fn write(simulation: &Simulation, folder: &Path) -> Result<(u64, u64)> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(!simulation.seed);
    let (mut pending, mut open, mut counts) = (Vec::new(), None::<(i64, BufWriter<File>)>, (0, 0));
    let mut write_all = || -> io::Result<()> {
        let stretches = simulation.stretches().map(|(end, flows)| (micros(end), flows));
        for (end, flows) in stretches.chain([(i64::MAX, Vec::new())]) {
            flows.iter().for_each(|flow| add_packets(flow, &mut random, &mut pending));
            pending.sort_by_key(|packet| packet.time);
            for packet in pending.drain(..pending.partition_point(|packet| packet.time < end)) {
                let start = packet.time / ROTATION * ROTATION;
                open.take_if(|(since, _)| *since != start).map(|(_, mut full)| full.flush()).transpose()?;
                let (_, file) = match &mut open {
                    Some(open) => open,
                    None => {
                        let name =
                            DateTime::from_timestamp_micros(start).unwrap_or_default().format("%Y%m%d-%H%M.pcap");
                        let mut file = BufWriter::with_capacity(1 << 18, File::create(folder.join(name.to_string()))?);
                        file.write_all(&FILE_HEADER.map(u32::to_le_bytes).concat())?;
                        counts.0 += 1;
                        open.insert((start, file))
                    }
                };
                packet.write(file)?;
                counts.1 += 1;
            }
        }
        open.take().map_or(Ok(()), |(_, mut last)| last.flush())
    };
    write_all().map_err(Error::io(folder.display()))?;
    Ok(counts)
}

/// Adds packets from which a meter would measure exactly this flow.
fn add_packets(flow: &Flow, random: &mut impl Rng, packets: &mut Vec<Packet>) {
    let measured = &flow.measured;
    let is_tcp = measured.protocol == "tcp";
    // Each packet's side and flags. Those with PSH share their side's bytes.
    let script: Vec<(usize, u8)> = match (measured.outcome, is_tcp) {
        (Outcome::Unanswered, true) => vec![(0, SYN)],
        (Outcome::Refused, _) => vec![(0, SYN), (1, RST | ACK)],
        (_, false) => taking_turns(measured.packets).collect(),
        (Outcome::Closed, true) => {
            let data = taking_turns([measured.packets[0] - 3, measured.packets[1] - 2]);
            [(0, SYN), (1, SYN | ACK)]
                .into_iter()
                .chain(data)
                .chain([(0, FIN | ACK), (1, FIN | ACK), (0, ACK)])
                .collect()
        }
    };
    let mut carriers = [0, 1].map(|side| script.iter().filter(|packet| **packet == (side, PSH | ACK)).count() as i64);
    let (mut bytes, mut numbers): ([i64; 2], [u32; 2]) = (measured.bytes, random.random());
    let ends = [(flow.source.octets(), measured.src_port), (flow.destination.octets(), measured.dst_port)];
    let step = measured.duration * SECOND as f64 / (script.len() - 1).max(1) as f64;
    for (nth, &(side, flags)) in script.iter().enumerate() {
        let payload = if flags & PSH == 0 { 0 } else { bytes[side] / carriers[side] };
        (bytes[side], carriers[side]) = (bytes[side] - payload, carriers[side] - i64::from(flags & PSH != 0));
        let jitter = if nth == 0 || nth + 1 == script.len() { 0.0 } else { random.random_range(-0.45..0.45) };
        packets.push(Packet {
            time: micros(flow.seconds) + ((nth as f64 + jitter) * step).round() as i64,
            ends: [ends[side], ends[1 - side]],
            flags: is_tcp.then_some(flags),
            numbers: [numbers[side], if flags & ACK == 0 { 0 } else { numbers[1 - side] }],
            payload: payload as u16,
        });
        numbers[side] = numbers[side].wrapping_add(payload as u32 + u32::from(flags & (SYN | FIN) != 0));
    }
}

/// Both sides' data packets, spread evenly, the source's first.
fn taking_turns([sent, answers]: [i64; 2]) -> impl Iterator<Item = (usize, u8)> {
    let answered_by = move |nth: i64| nth * answers / (sent + answers);
    (0..sent + answers).map(move |nth| (usize::from(answered_by(nth + 1) > answered_by(nth)), PSH | ACK))
}

impl Packet {
    fn write(&self, file: &mut impl Write) -> io::Result<()> {
        let [(source, source_port), (destination, destination_port)] = self.ends;
        let (protocol, header) = if self.flags.is_some() { (IpNumber::TCP, 20) } else { (IpNumber::UDP, 8) };
        let mut ip =
            Ipv4Header::new(header + self.payload, 64, protocol, source, destination).map_err(io::Error::other)?;
        ip.header_checksum = ip.calc_header_checksum();
        let mac = |[a, b, c, d]: [u8; 4]| [2, 0, a, b, c, d];
        let captured = 34 + u32::from(header);
        for word in
            [(self.time / SECOND) as u32, (self.time % SECOND) as u32, captured, captured + u32::from(self.payload)]
        {
            file.write_all(&word.to_le_bytes())?;
        }
        file.write_all(
            &Ethernet2Header { source: mac(source), destination: mac(destination), ether_type: EtherType::IPV4 }
                .to_bytes(),
        )?;
        file.write_all(&ip.to_bytes())?;
        let Some(flags) = self.flags else {
            return file.write_all(
                &UdpHeader { source_port, destination_port, length: header + self.payload, checksum: 0 }.to_bytes(),
            );
        };
        let [fin, syn, rst, psh, ack] = [FIN, SYN, RST, PSH, ACK].map(|flag| flags & flag != 0);
        let plain = TcpHeader::new(source_port, destination_port, self.numbers[0], 64_240);
        file.write_all(
            &TcpHeader { fin, syn, rst, psh, ack, acknowledgment_number: self.numbers[1], ..plain }.to_bytes(),
        )
    }
}
