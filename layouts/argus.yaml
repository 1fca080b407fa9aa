# Argus's binetflow, as in CTU-13.
signature: [srcaddr, dstaddr, totbytes, srcbytes]
bytes: frame
skip: { proto: [man] }
columns:
  totbytes: { type: number }
  srcpkts: src_packets
  dstpkts: dst_packets
  lasttime: { role: time }
  srcmac: src_mac
  dstmac: dst_mac
  srcudata: { role: identity }
  dstudata: { role: identity }
derive:
  dst_bytes: totbytes - src_bytes
  detailed_label: label
  # CTU-13's background traffic was never examined.
  label: >-
    CASE WHEN label LIKE 'flow=%Botnet%' THEN 'botnet' WHEN label LIKE 'flow=%Normal%' THEN 'benign'
         WHEN label LIKE 'flow=%Background%' THEN NULL ELSE label END
