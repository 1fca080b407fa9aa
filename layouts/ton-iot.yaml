# ToN-IoT's network files, with or without `ts`.
signature: [conn_state, src_ip_bytes, src_pkts]
labels: [type, label]
bytes: payload
