# An incident list, for the `label` stage.
signature:
  - start|start_time|begin|from|first_seen
  - end|end_time|stop|until|to|last_time|last_seen
  - ip|address|network|host|cidr|ip_address|attacker|src_ip|source_ip
  - label|class|type|attack|attack_category
flows: false
# The flows of a lost incident could be called benign.
strict: true
labels: [label, class, type, attack, attack_category]
columns:
  start: &start { name: start, type: time }
  start_time: *start
  begin: *start
  from: *start
  first_seen: *start
  end: &end { name: end, type: end_time }
  end_time: *end
  stop: *end
  until: *end
  to: *end
  last_time: *end
  last_seen: *end
  ip: &ip { name: ip, type: text }
  address: *ip
  network: *ip
  host: *ip
  cidr: *ip
  ip_address: *ip
  attacker: *ip
  src_ip: *ip
  source_ip: *ip
  peer: &peer { name: peer, type: text }
  peer_ip: *peer
  victim: *peer
  target: *peer
  dst_ip: *peer
  dest_ip: *peer
  destination_ip: *peer
  port: &port { name: port, type: text }
  ports: *port
  port_s: *port
  dst_port: *port
  dport: *port
  dest_port: *port
  destination_port: *port
