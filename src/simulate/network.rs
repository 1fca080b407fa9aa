//! Typed devices on a scale-free network, and their habits.

use std::f64::consts::TAU;
use std::net::Ipv4Addr;

use rand::Rng;
use rand::seq::IndexedRandom;

use super::traffic::{DISCOVERY, DNS, FILES, HEARTBEAT, LOGIN, NTP, Peer, RETRIES, TELEMETRY, Traffic, VIDEO, WEB};

#[derive(Debug)]
pub struct DeviceType {
    pub name: &'static str,
    /// Its weight among the devices.
    share: f64,
    /// Flows, beside other types.
    rate: f64,
    busiest_hour: f64,
    /// From 0, as busy by night as by day, to 1.
    rhythm: f64,
    habits: &'static [(&'static Traffic, f64)],
}

#[rustfmt::skip]
const TYPES: [DeviceType; 6] = [
    DeviceType { name: "hub", share: 0.0, rate: 4.0, busiest_hour: 19.0, rhythm: 0.3,
        habits: &[(&TELEMETRY, 6.0), (&HEARTBEAT, 2.0), (&DNS, 2.0), (&DISCOVERY, 0.6), (&NTP, 0.3)] },
    DeviceType { name: "sensor", share: 4.0, rate: 1.0, busiest_hour: 12.0, rhythm: 0.1,
        habits: &[(&TELEMETRY, 9.0), (&NTP, 0.6), (&RETRIES, 0.3)] },
    DeviceType { name: "plug", share: 2.5, rate: 0.7, busiest_hour: 20.0, rhythm: 0.4,
        habits: &[(&HEARTBEAT, 3.0), (&TELEMETRY, 3.0), (&DNS, 2.0), (&NTP, 1.0), (&RETRIES, 0.2)] },
    DeviceType { name: "camera", share: 1.5, rate: 1.5, busiest_hour: 14.0, rhythm: 0.6,
        habits: &[(&VIDEO, 5.0), (&HEARTBEAT, 1.5), (&DNS, 1.5), (&NTP, 0.5), (&RETRIES, 0.2), (&LOGIN, 0.05)] },
    DeviceType { name: "speaker", share: 1.0, rate: 2.0, busiest_hour: 19.0, rhythm: 0.85,
        habits: &[(&WEB, 4.0), (&DNS, 3.0), (&HEARTBEAT, 1.5), (&DISCOVERY, 0.5)] },
    DeviceType { name: "laptop", share: 1.0, rate: 5.0, busiest_hour: 14.0, rhythm: 0.95,
        habits: &[(&WEB, 9.0), (&DNS, 5.0), (&FILES, 1.0), (&LOGIN, 0.5), (&DISCOVERY, 0.3)] },
];

pub struct Device {
    pub kind: &'static DeviceType,
    pub address: Ipv4Addr,
    pub neighbors: Vec<usize>,
    /// Its maker's server.
    cloud: Ipv4Addr,
}

/// An address from the range that RFC 2544 sets aside for tests.
pub fn outside(random: &mut impl Rng) -> Ipv4Addr {
    Ipv4Addr::new(198, 18, random.random_range(0..4), random.random_range(1..255))
}

/// One from a range that RFC 5737 sets aside for documentation.
pub fn hostile(random: &mut impl Rng) -> Ipv4Addr {
    Ipv4Addr::new(203, 0, 113, random.random_range(1..255))
}

/// Barabási and Albert's growth: each newcomer links to two devices, chosen by how many links they have.
pub fn grow(count: usize, random: &mut impl Rng) -> Vec<Device> {
    let (mut devices, mut link_ends) = (Vec::<Device>::new(), vec![0]);
    for index in 0..count {
        // The oldest devices gather the most links.
        let kind = if index <= count / 50 {
            &TYPES[0]
        } else {
            TYPES.choose_weighted(random, |kind| kind.share).unwrap_or(&TYPES[0])
        };
        let mut neighbors: Vec<usize> =
            link_ends.choose_multiple(random, 2).copied().filter(|&other| other != index).collect();
        neighbors.dedup();
        for &other in &neighbors {
            devices[other].neighbors.push(index);
            link_ends.extend([other, index]);
        }
        let address = Ipv4Addr::from(0x0a00_0001 + (index / 250 * 256 + index % 250) as u32);
        devices.push(Device { kind, address, neighbors, cloud: outside(random) });
    }
    devices
}

impl Device {
    /// How busy it is at an hour of the day.
    pub fn activity(&self, hour: f64) -> f64 {
        self.kind.rate * (1.0 + self.kind.rhythm * (TAU * (hour - self.kind.busiest_hour) / 24.0).cos())
    }

    /// A harmless flow's kind and destination.
    pub fn habit(&self, devices: &[Device], random: &mut impl Rng) -> (&'static Traffic, Ipv4Addr) {
        let traffic = self.kind.habits.choose_weighted(random, |habit| habit.1).map_or(&DNS, |habit| habit.0);
        let destination = match traffic.peer {
            Peer::Neighbor => self.neighbors.choose(random).map_or(self.cloud, |&other| devices[other].address),
            Peer::Gateway => Ipv4Addr::new(10, 0, 0, 254),
            Peer::Cloud if self.kind.name == "laptop" => outside(random),
            Peer::Cloud => self.cloud,
        };
        (traffic, destination)
    }
}
