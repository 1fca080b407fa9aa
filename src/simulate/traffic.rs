//! Kinds of flow. Every attack has a harmless twin, whose flows can look the same.

use rand::Rng;
use rand::seq::IndexedRandom;
use rand_distr::StandardNormal;

/// Where a flow goes.
#[derive(Clone, Copy, Debug)]
pub enum Peer {
    Neighbor,
    Gateway,
    Cloud,
}

#[derive(Debug)]
pub struct Traffic {
    pub peer: Peer,
    pub protocol: &'static str,
    pub ports: &'static [u16],
    /// The median of the data packets sent, their size, the answer's size and the seconds taken.
    medians: [f64; 4],
    /// The deviation of their logarithms.
    spread: f64,
    /// The share that gets no answer, or a refusal.
    failures: f64,
}

const fn traffic(
    peer: Peer,
    protocol: &'static str,
    ports: &'static [u16],
    medians: [f64; 4],
    spread: f64,
    failures: f64,
) -> Traffic {
    Traffic { peer, protocol, ports, medians, spread, failures }
}

const COMMON_PORTS: &[u16] = &[21, 22, 23, 80, 443, 445, 554, 631, 1883, 2323, 5000, 8080, 8443, 9100];

pub const DNS: Traffic = traffic(Peer::Gateway, "udp", &[53], [1.0, 42.0, 110.0, 0.02], 0.3, 0.01);
pub const NTP: Traffic = traffic(Peer::Cloud, "udp", &[123], [1.0, 48.0, 48.0, 0.03], 0.02, 0.02);
pub const TELEMETRY: Traffic = traffic(Peer::Neighbor, "tcp", &[1883, 1883, 8883], [6.0, 70.0, 12.0, 0.4], 0.5, 0.02);
pub const VIDEO: Traffic = traffic(Peer::Neighbor, "tcp", &[554, 443], [40.0, 1100.0, 4.0, 45.0], 0.9, 0.02);
pub const WEB: Traffic = traffic(Peer::Cloud, "tcp", &[443, 443, 443, 80], [10.0, 130.0, 800.0, 2.5], 1.0, 0.03);
pub const FILES: Traffic = traffic(Peer::Neighbor, "tcp", &[445, 5000], [25.0, 400.0, 700.0, 6.0], 1.1, 0.03);

pub const DISCOVERY: Traffic =
    traffic(Peer::Neighbor, "tcp", &[80, 445, 554, 631, 8080, 9100], [3.0, 30.0, 60.0, 0.03], 0.6, 0.6);
pub const SCAN: Traffic = traffic(Peer::Neighbor, "tcp", COMMON_PORTS, [2.0, 12.0, 30.0, 0.01], 0.6, 0.85);

pub const RETRIES: Traffic = traffic(Peer::Neighbor, "tcp", &[80, 443, 1883], [5.0, 160.0, 40.0, 0.3], 0.7, 0.4);
pub const FLOOD: Traffic = traffic(Peer::Neighbor, "tcp", &[80, 443, 1883], [9.0, 330.0, 10.0, 0.06], 0.6, 0.2);

pub const LOGIN: Traffic = traffic(Peer::Neighbor, "tcp", &[22, 22, 23], [30.0, 85.0, 160.0, 14.0], 0.8, 0.05);
pub const GUESS: Traffic = traffic(Peer::Neighbor, "tcp", &[22, 23, 23], [15.0, 80.0, 110.0, 3.5], 0.3, 0.05);

pub const HEARTBEAT: Traffic = traffic(Peer::Cloud, "tcp", &[443, 443, 8443], [8.0, 95.0, 120.0, 0.5], 0.45, 0.02);
pub const BEACON: Traffic = traffic(Peer::Cloud, "tcp", &[443, 8443], [7.0, 150.0, 65.0, 0.8], 0.2, 0.02);

/// What a flow meter would see of one flow.
pub struct Measurements {
    pub protocol: &'static str,
    pub src_port: u16,
    pub dst_port: u16,
    pub duration: f64,
    pub packets: [i64; 2],
    pub bytes: [i64; 2],
    pub outcome: Outcome,
}

#[derive(Clone, Copy)]
pub enum Outcome {
    Closed,
    Refused,
    Unanswered,
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Closed => "closed",
            Self::Refused => "refused",
            Self::Unanswered => "unanswered",
        }
    }
}

impl Traffic {
    pub fn draw(&self, random: &mut impl Rng) -> Measurements {
        let [sent, size, answer, seconds] =
            self.medians.map(|median| median * (self.spread * random.sample::<f64, _>(StandardNormal)).exp());
        let (sent, is_tcp) = (sent.round().max(1.0), self.protocol == "tcp");
        let answers = if is_tcp { (sent * random.random_range(0.6..1.1)).ceil() } else { sent };
        let bytes = |packets: f64, size: f64| (packets * size.min(1460.0)) as i64;
        let (outcome, duration, packets, bytes) = match (random.random_bool(self.failures), is_tcp && random.random()) {
            (false, _) => {
                // The handshake and the close take five packets. No pause is as long as a meter's idle time-out.
                let packets =
                    if is_tcp { [sent as i64 + 3, answers as i64 + 2] } else { [sent as i64, answers as i64] };
                (
                    Outcome::Closed,
                    seconds.min(100.0 * sent).min(1500.0),
                    packets,
                    [bytes(sent, size), bytes(answers, answer)],
                )
            }
            (true, true) => (Outcome::Refused, random.random_range(2e-4..3e-3), [1, 1], [0, 0]),
            (true, false) => (Outcome::Unanswered, 0.0, [1, 0], [if is_tcp { 0 } else { bytes(1.0, size) }, 0]),
        };
        let (src_port, dst_port) =
            (random.random_range(32768..61000), self.ports.choose(random).copied().unwrap_or_default());
        Measurements {
            protocol: self.protocol,
            src_port,
            dst_port,
            duration: (duration * 1e6).round() / 1e6,
            packets,
            bytes,
            outcome,
        }
    }
}
