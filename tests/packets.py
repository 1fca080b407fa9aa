"""Packets and capture files, built byte by byte from the RFCs."""

import struct
from ipaddress import ip_address

FIN, SYN, RST, PSH, ACK = 1, 2, 4, 8, 16
CLIENT, SERVER = ("10.0.0.9", 40000), ("10.0.0.1", 80)
EPOCH = 1_700_000_000


def ip(source, destination, protocol, body, fragment=None):
    """`fragment` is its id, its offset in bytes, and whether more follow."""
    ends = ip_address(source).packed + ip_address(destination).packed
    identity, offset, more = fragment or (0, 0, False)
    if len(ends) == 8:
        return (
            struct.pack(">BBHHHBBH", 0x45, 0, 20 + len(body), identity, offset // 8 | more << 13, 64, protocol, 0) + ends + body
        )
    if fragment:
        protocol, body = 44, struct.pack(">BBHI", protocol, 0, offset | more, identity) + body
    return struct.pack(">IHBB", 6 << 28, len(body), protocol, 64) + ends + body


def tcp(source, destination, flags, size=0, sequence=1):
    header = struct.pack(">HHIIBBHI", source[1], destination[1], sequence, 0, 0x50, flags, source[1] // 2, 0)
    return ip(source[0], destination[0], 6, header + b"S" * size)


def udp_segment(source, destination, payload):
    return struct.pack(">HHHH", source[1], destination[1], 8 + len(payload), 0) + payload


def udp(source, destination, payload=b"hello"):
    return ip(source[0], destination[0], 17, udp_segment(source, destination, payload))


def connection(client=CLIENT, server=SERVER, start=0.0, step=0.01):
    """A handshake, two requests, an answer and a close: 6 packets forward and 4 back."""
    script = [(0, SYN, 0), (1, SYN | ACK, 0), (0, ACK, 0), (0, PSH | ACK, 10), (0, PSH | ACK, 30), (1, PSH | ACK, 500),
              (0, FIN | ACK, 0), (1, ACK, 0), (1, FIN | ACK, 0), (0, ACK, 0)]  # fmt: skip
    ends = (client, server)
    return [(start + nth * step, tcp(ends[side], ends[1 - side], flags, size)) for nth, (side, flags, size) in enumerate(script)]


def ether_type(packet):
    return b"\x08\x00" if packet[0] >> 4 == 4 else b"\x86\xdd"


# Each link's type, and its frame for an IP packet.
LINKS = {
    "ethernet": (1, lambda packet: bytes(12) + ether_type(packet) + packet + bytes(max(46 - len(packet), 0))),
    "two vlans": (1, lambda packet: bytes(12) + b"\x88\xa8\x00\x05\x81\x00\x00\x07" + ether_type(packet) + packet),
    "mpls": (1, lambda packet: bytes(12) + b"\x88\x47\x00\x01\x00\x40\x00\x02\x01\x40" + packet),
    "pppoe": (1, lambda packet: bytes(12) + b"\x88\x64\x11\x00\x00\x01" + struct.pack(">HH", len(packet) + 2, 0x21) + packet),
    "cooked": (113, lambda packet: bytes(14) + ether_type(packet) + packet),
    "cooked 2": (276, lambda packet: ether_type(packet) + bytes(18) + packet),
    "loopback": (0, lambda packet: struct.pack("<I", 2 if packet[0] >> 4 == 4 else 30) + packet),
    "openbsd loopback": (108, lambda packet: struct.pack(">I", 2 if packet[0] >> 4 == 4 else 24) + packet),
    "raw": (101, lambda packet: packet),
}


def pcap(packets, link="ethernet", order="<", digits=6, snap=65535):
    number, wrap = LINKS[link]
    parts = [struct.pack(order + "IHHiIII", {6: 0xA1B2C3D4, 9: 0xA1B23C4D}[digits], 2, 4, 0, 0, snap, number)]
    for time, packet in packets:
        seconds, fraction = divmod(round(time * 10**digits), 10**digits)
        frame = wrap(packet)
        parts.append(struct.pack(order + "IIII", EPOCH + seconds, fraction, len(frame[:snap]), len(frame)) + frame[:snap])
    return b"".join(parts)


def pcapng(packets, order="<"):
    """Every other packet is on a second interface, with another link type and in nanoseconds."""

    def block(kind, body):
        body += bytes(-len(body) % 4)
        return struct.pack(order + "II", kind, len(body) + 12) + body + struct.pack(order + "I", len(body) + 12)

    parts = [block(0x0A0D0D0A, struct.pack(order + "IHHq", 0x1A2B3C4D, 1, 0, -1))]
    parts += [block(1, struct.pack(order + "HHI", 1, 0, 0)), block(1, struct.pack(order + "HHIHHB", 101, 0, 0, 9, 1, 9))]
    for nth, (time, packet) in enumerate(packets):
        link, scale = [("ethernet", 10**6), ("raw", 10**9)][nth % 2]
        frame, ticks = LINKS[link][1](packet), EPOCH * scale + round(time * scale)
        parts.append(block(6, struct.pack(order + "5I", nth % 2, *divmod(ticks, 1 << 32), len(frame), len(frame)) + frame))
    return b"".join(parts)
