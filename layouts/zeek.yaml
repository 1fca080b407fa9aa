# Zeek's conn log, as TSV or JSON.
signature: [id.orig_h, id.resp_h, conn_state|orig_bytes|orig_pkts]
bytes: payload
# A stream of all logs says which each record belongs to.
keep: { _path: [conn] }
columns:
  ts: { type: time }
  uid: { type: text }
  id.orig_h: { name: src_ip, type: text }
  id.orig_p: { name: src_port, type: port }
  id.resp_h: { name: dst_ip, type: text }
  id.resp_p: { name: dst_port, type: port }
  proto: { name: protocol, type: text }
  service: { type: text }
  duration: { type: number }
  orig_bytes: { name: src_bytes, type: number }
  resp_bytes: { name: dst_bytes, type: number }
  conn_state: { type: text }
  local_orig: { type: text }
  local_resp: { type: text }
  missed_bytes: { type: number }
  history: { type: text }
  orig_pkts: { name: src_packets, type: number }
  orig_ip_bytes: { name: src_ip_bytes, type: number }
  resp_pkts: { name: dst_packets, type: number }
  resp_ip_bytes: { name: dst_ip_bytes, type: number }
  tunnel_parents: { type: text, role: identity }
  orig_l2_addr: src_mac
  resp_l2_addr: dst_mac
  _system_name: { role: identity }
derive:
  # JSON spells them out.
  local_orig: CASE local_orig WHEN 'true' THEN 'T' WHEN 'false' THEN 'F' ELSE local_orig END
  local_resp: CASE local_resp WHEN 'true' THEN 'T' WHEN 'false' THEN 'F' ELSE local_resp END
