# The flow events of Suricata's EVE log.
signature: [timestamp, event_type]
bytes: frame
keep: { event_type: [flow] }
columns:
  flow.start: { name: ts, type: time }
  flow.end: { type: time }
  src_ip: { type: text }
  src_port: { type: port }
  dest_ip: { name: dst_ip, type: text }
  dest_port: { name: dst_port, type: port }
  proto: { name: protocol, type: text }
  app_proto: { type: text }
  flow.pkts_toserver: { name: src_packets, type: number }
  flow.pkts_toclient: { name: dst_packets, type: number }
  flow.bytes_toserver: { name: src_bytes, type: number }
  flow.bytes_toclient: { name: dst_bytes, type: number }
  # These would give away the labels that alerts make.
  metadata.flowbits: { role: label }
  flow.alerted: { role: label }
  host: { role: identity }
  in_iface: { role: identity }
  pcap_cnt: { role: identity }
  pcap_filename: { role: identity }
derive:
  duration: (CAST(flow_end AS BIGINT) - CAST(ts AS BIGINT)) / 1e6
