# An incident list, for the `label` stage.
signature: [start|start_time|begin|from, end|end_time|stop|until|to, ip|address|network|host|cidr|ip_address, label|class|type]
flows: false
labels: [label, class, type]
columns:
  start: { type: time }
  start_time: { name: start, type: time }
  begin: { name: start, type: time }
  from: { name: start, type: time }
  end: { type: end_time }
  end_time: { name: end, type: end_time }
  stop: { name: end, type: end_time }
  until: { name: end, type: end_time }
  to: { name: end, type: end_time }
  ip: { type: text }
  address: { name: ip, type: text }
  network: { name: ip, type: text }
  host: { name: ip, type: text }
  cidr: { name: ip, type: text }
  ip_address: { name: ip, type: text }
  peer: { type: text }
  port: { type: text }
  ports: { name: port, type: text }
  dst_port: { name: port, type: text }
