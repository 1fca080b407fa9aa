//! Seeded fuzzing of the parsers, which here run without the guard that turns a panic into an error.

use std::ops::ControlFlow;

use proptest::prelude::*;
use proptest::sample::Index;

use super::*;

const LIMITS: Limits = Limits { idle: 120 * SECOND, active: 1800 * SECOND, open_flows: 1000 };

fn bytes(hex: &str) -> Vec<u8> {
    let digits: Vec<u8> = hex.chars().filter_map(|digit| Some(digit.to_digit(16)? as u8)).collect();
    digits.chunks(2).map(|pair| pair[0] << 4 | pair[1]).collect()
}

fn udp(payload: &str) -> Vec<u8> {
    let length = bytes(payload).len();
    let ip = format!("4500 {:04x} 0001 0000 40 11 0000 0a000001 0a000002", length + 28);
    bytes(&format!("{} 0800 {ip} 1388 0807 {:04x} 0000 {payload}", "00".repeat(12), length + 8))
}

/// TCP under a VLAN and MPLS, an IPv6 fragment, and an export of each version.
fn frames() -> Vec<Vec<u8>> {
    let tcp = "4500 0028 0001 0000 40 06 0000 0a000001 0a000002 0400 0050 00000001 00000000 5002 ffff 0000 0000";
    let ipv6 = format!("6000 0000 0018 00 40 {0}01 {0}02 2c00 0000 0000 0000 1100 0001 0000 0007", "20".repeat(15));
    let template = "0100 0003 0008 0004 000c 0004 0016 0004";
    let record = "0a000001 0a000002 00000005";
    vec![
        bytes(&format!("{} 8100 0005 8847 0001 0040 0002 0140 {tcp}", "00".repeat(12))),
        bytes(&format!("{} 86dd {ipv6} 0035 0035 0010 0000", "00".repeat(12))),
        udp(&format!("0005 0001 00000009 60000000 00000000 00000000 0000 0000 {}", "01".repeat(48))),
        udp(&format!("0009 0002 00000009 60000000 00000000 00000000 0000 0014 {template} 0100 0010 {record}")),
        udp(&format!("000a 0034 60000000 00000000 00000000 0002 0014 {template} 0100 0010 {record}")),
    ]
}

fn file(is_pcapng: bool) -> Vec<u8> {
    let word = |value: usize| (value as u32).to_le_bytes();
    let mut file = match is_pcapng {
        true => bytes(
            "0a0d0d0a 1c000000 4d3c2b1a 0100 0000 ffffffffffffffff 1c000000 01000000 1c000000 0100 0000 00000400 0900 0100 09000000 1c000000",
        ),
        false => bytes("d4c3b2a1 0200 0400 00000000 00000000 00000400 01000000"),
    };
    for mut frame in frames() {
        let (length, padded) = (frame.len(), frame.len().next_multiple_of(4));
        if is_pcapng {
            file.extend([6, padded + 32, 0, 1, 1, length, length].map(word).concat());
            frame.resize(padded, 0);
            frame.extend(word(padded + 32));
        } else {
            file.extend([1, 1, length, length].map(word).concat());
        }
        file.extend(frame);
    }
    file
}

/// The frames, their account, and the rows.
fn consume<C: Consumer>(file: &[u8]) -> (u64, Tally, RecordBatch) {
    let (mut consumer, mut tally, mut items, mut count) = (C::default(), Tally::default(), Vec::new(), 0);
    let visit = |frame: frames::Frame| {
        count += 1;
        match Packet::decode(&frame, count).and_then(|(packet, payload)| C::item(packet, payload)) {
            Ok(item) => items.push(item),
            Err(_) => tally.reject(count, ""),
        }
        ControlFlow::Continue(())
    };
    frames::read(file, visit).unwrap();
    let mut rows = consumer.feed(items, &LIMITS, &mut tally);
    consumer.end_file(&LIMITS, &mut tally);
    rows.extend(consumer.drain(0, &LIMITS));
    (count, tally, C::batch(&rows, &Origins::new()).unwrap())
}

#[test]
fn the_undamaged_files_are_read_whole() {
    for file in [file(false), file(true)] {
        assert_eq!(consume::<Meter>(&file).2.num_rows(), 3);
        assert_eq!(consume::<Collector>(&file).2.num_rows(), 3);
    }
}

proptest! {
    #![proptest_config(proptest::test_runner::Config { cases: 20_000, ..crate::seeded() })]
    #[test]
    fn every_packet_of_a_damaged_file_is_in_a_flow_or_left_out(
        is_pcapng: bool,
        damage in prop::collection::vec((any::<Index>(), prop_oneof![any::<u8>(), Just(0), Just(255), 0..12_u8]), 1..8),
        cut in 0..40_usize,
    ) {
        let mut file = file(is_pcapng);
        damage.iter().for_each(|(place, byte)| *place.get_mut(&mut file) = *byte);
        file.truncate(file.len() - cut.saturating_sub(30));
        let (frames, tally, flows) = consume::<Meter>(&file);
        let sum = |name| flowsieve_udfs::kernels::columns::numbers(&flows[name]).unwrap().values().iter().sum::<f64>() as u64;
        prop_assert_eq!(sum("src_packets") + sum("dst_packets") + tally.counts.rejected, frames);
        let (_, tally, records) = consume::<Collector>(&file);
        prop_assert_eq!(records.num_rows() as u64, tally.counts.kept);
    }
}
