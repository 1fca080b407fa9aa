//! Simulated, labelled IoT traffic.

pub mod captures;
pub mod incidents;
mod network;
pub mod table;
mod traffic;

use std::net::Ipv4Addr;
use std::ops::Range;

use flowsieve_udfs::scalar::label::BENIGN;
use rand::distr::weighted::WeightedIndex;
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::network::Device;
use self::traffic::{BEACON, FLOOD, GUESS, Measurements, SCAN, Traffic};

/// 2025-01-06 00:00 UTC, a Monday.
const START: i64 = 1_736_121_600;
const DAY: f64 = 86_400.0;
/// Each attack's label, traffic, and seconds that an episode lasts.
const ATTACKS: [(&str, &Traffic, f64); 4] =
    [("scan", &SCAN, 600.0), ("flood", &FLOOD, 60.0), ("brute_force", &GUESS, 1800.0), ("beacon", &BEACON, 14_400.0)];
const EPISODES_A_DAY: usize = 4;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema, clap::Args)]
#[serde(default)]
pub struct Simulation {
    /// The number of flows.
    #[arg(long, default_value_t = Self::default().flows, value_parser = clap::value_parser!(u64).range(1..=10_000_000_000))]
    #[schemars(range(min = 1, max = 10_000_000_000_u64))]
    pub flows: u64,
    /// The number of devices.
    #[arg(long, default_value_t = Self::default().devices, value_parser = clap::value_parser!(u32).range(2..=1_000_000))]
    #[schemars(range(min = 2, max = 1_000_000))]
    pub devices: u32,
    /// The days that the flows cover.
    #[arg(long, default_value_t = Self::default().days, value_parser = clap::value_parser!(u32).range(1..=366))]
    #[schemars(range(min = 1, max = 366))]
    pub days: u32,
    /// The percentage of flows that are attacks.
    #[arg(long, default_value_t = Self::default().attack_percent, value_parser = clap::value_parser!(u8).range(0..=90))]
    #[schemars(range(max = 90))]
    pub attack_percent: u8,
    /// The same seed gives the same flows.
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
}

impl Default for Simulation {
    fn default() -> Self {
        Self { flows: 200_000, devices: 200, days: 7, attack_percent: 8, seed: 0 }
    }
}

/// One device's attack, as evenly spaced flows.
pub struct Episode {
    label: &'static str,
    traffic: &'static Traffic,
    attacker: usize,
    address: Ipv4Addr,
    /// A scan has none, and tries every device.
    victim: Option<Ipv4Addr>,
    seconds: Range<f64>,
    flows: u64,
}

pub struct Flow {
    seconds: f64,
    source: Ipv4Addr,
    device_type: &'static str,
    destination: Ipv4Addr,
    measured: Measurements,
    label: &'static str,
}

/// Microseconds since 1970, from the seconds since the simulation began.
fn micros(seconds: f64) -> i64 {
    START * 1_000_000 + (seconds * 1e6) as i64
}

/// The part of `total` that falls to the share from 0 to `share`.
fn portion(total: u64, share: f64) -> u64 {
    (total as f64 * share.clamp(0.0, 1.0)).round() as u64
}

impl Simulation {
    fn begin(&self) -> (Vec<Device>, Vec<Episode>, Xoshiro256PlusPlus) {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(self.seed);
        let devices = network::grow(self.devices as usize, &mut random);
        let episodes = self.plan_attacks(self.flows * u64::from(self.attack_percent) / 100, &devices, &mut random);
        (devices, episodes, random)
    }

    pub fn episodes(&self) -> Vec<Episode> {
        self.begin().1
    }

    /// The flows in time order, a stretch at a time, each with the second at which it ends.
    pub fn stretches(&self) -> impl Iterator<Item = (f64, Vec<Flow>)> + Send + use<> {
        let (devices, episodes, mut random) = self.begin();
        let benign = self.flows - episodes.iter().map(|episode| episode.flows).sum::<u64>();
        let activity = |hour: usize| devices.iter().map(move |device| device.activity(hour as f64 + 0.5));
        let pickers: Vec<_> =
            (0..24).map(|hour| WeightedIndex::new(activity(hour)).expect("activity is positive")).collect();
        let (hours, in_an_hour) =
            (self.days as usize * 24, self.flows.div_ceil(u64::from(self.days) * 24 * 20_000) as usize);
        let total =
            pickers.iter().map(WeightedIndex::total_weight).sum::<f64>() * f64::from(self.days) * in_an_hour as f64;
        let (mut passed, length) = (0.0, 3600.0 / in_an_hour as f64);
        (0..hours * in_an_hour).map(move |stretch| {
            let (picker, seconds) =
                (&pickers[stretch / in_an_hour % 24], stretch as f64 * length..(stretch + 1) as f64 * length);
            let before = portion(benign, passed / total);
            passed += picker.total_weight();
            let mut flows = Vec::new();
            for _ in before..portion(benign, passed / total) {
                let source = &devices[random.sample(picker)];
                let (traffic, destination) = source.habit(&devices, &mut random);
                flows.push(Flow {
                    seconds: random.random_range(seconds.clone()),
                    source: source.address,
                    device_type: source.kind.name,
                    destination,
                    measured: traffic.draw(&mut random),
                    label: BENIGN,
                });
            }
            episodes.iter().for_each(|episode| episode.add_flows(&seconds, &devices, &mut random, &mut flows));
            flows.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
            (seconds.end, flows)
        })
    }

    fn plan_attacks(&self, flows: u64, devices: &[Device], random: &mut impl Rng) -> Vec<Episode> {
        let count = self.days as usize * EPISODES_A_DAY * ATTACKS.len();
        let episode = |nth: usize| {
            let (label, traffic, length) = ATTACKS[nth % ATTACKS.len()];
            let slot = DAY / EPISODES_A_DAY as f64;
            let start = (nth / ATTACKS.len()) as f64 * slot + random.random_range(0.0..slot - length);
            let attacker = random.random_range(0..devices.len());
            let victim = match label {
                "scan" => None,
                "beacon" => Some(network::hostile(random)),
                _ => Some(other_than(attacker, devices, random)),
            };
            let flows = portion(flows, (nth + 1) as f64 / count as f64) - portion(flows, nth as f64 / count as f64);
            Episode {
                label,
                traffic,
                attacker,
                address: devices[attacker].address,
                victim,
                seconds: start..start + length,
                flows,
            }
        };
        (0..count).map(episode).collect()
    }
}

fn other_than(device: usize, devices: &[Device], random: &mut impl Rng) -> Ipv4Addr {
    devices[(device + random.random_range(1..devices.len())) % devices.len()].address
}

impl Episode {
    fn add_flows(&self, stretch: &Range<f64>, devices: &[Device], random: &mut impl Rng, flows: &mut Vec<Flow>) {
        let length = self.seconds.end - self.seconds.start;
        let done_by = |seconds: f64| portion(self.flows, (seconds - self.seconds.start) / length);
        for nth in done_by(stretch.start)..done_by(stretch.end) {
            let seconds =
                self.seconds.start + (nth as f64 + random.random_range(0.45..0.55)) * length / self.flows as f64;
            let destination = self.victim.unwrap_or_else(|| other_than(self.attacker, devices, random));
            flows.push(Flow {
                seconds: seconds.clamp(stretch.start, stretch.end),
                source: self.address,
                device_type: devices[self.attacker].kind.name,
                destination,
                measured: self.traffic.draw(random),
                label: self.label,
            });
        }
    }
}
