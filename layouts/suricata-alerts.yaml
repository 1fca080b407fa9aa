# The alert events of Suricata's EVE log.
signature: [timestamp, event_type]
flows: false
keep: { event_type: [alert] }
columns:
  timestamp: { name: ts, type: time }
  flow.start: { type: time }
  src_ip: { type: text }
  src_port: { type: port }
  dest_ip: { name: dst_ip, type: text }
  dest_port: { name: dst_port, type: port }
  proto: { name: protocol, type: text }
  alert.signature: { type: text }
  alert.category: { type: text }
  alert.severity: { type: number }
derive:
  # Reading a file, Suricata stamps an alert that a time-out raises with the time of the file's first packet.
  ts: greatest(ts, flow_start)
  label: coalesce(alert_category, alert_signature, 'alert')
