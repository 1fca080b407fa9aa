# `nfdump -o csv`, up to version 1.7.4.
signature: [ts, td, sa, da, ipkt, ibyt]
bytes: ip
trailer: [Summary, No matching flows]
columns:
  te: { role: time }
  td: duration
  sa: src_ip
  da: dst_ip
  sp: src_port
  dp: dst_port
  pr: protocol
  ipkt: src_packets
  ibyt: src_bytes
  opkt: dst_packets
  obyt: dst_bytes
  in: { name: input_interface, role: identity }
  out: { name: output_interface, role: identity }
  sas: { name: src_as, role: identity }
  das: { name: dst_as, role: identity }
  ra: { name: exporter, role: identity }
  svln: vlan
  dvln: { role: identity }
  eng: { role: identity }
  exid: { role: identity }
