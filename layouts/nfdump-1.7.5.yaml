# `nfdump -o csv`, from version 1.7.5.
signature: [firstseen, srcaddr, dstaddr, packets, bytes]
bytes: ip
trailer: [Summary, No matching flows]
columns:
  firstseen: ts
  dstport: { name: dst_port, type: text }
  packets: src_packets
  bytes: src_bytes
derive:
  # ICMP's `type.code` becomes the one number that NetFlow carries.
  dst_port: >-
    CASE WHEN dst_port LIKE '%.%'
         THEN 256 * TRY_CAST(split_part(dst_port, '.', 1) AS BIGINT) + TRY_CAST(split_part(dst_port, '.', 2) AS BIGINT)
         ELSE TRY_CAST(dst_port AS BIGINT) END
