# Bot-IoT: the whole set, which has no header, its exports by attack, the 5% files and the ten best features.
signature: [saddr, daddr, seq]
header: [
  pkseqid, stime, flgs, proto, saddr, sport, daddr, dport, pkts, bytes, state, ltime, seq, dur, mean, stddev, smac, dmac,
  sum, min, max, soui, doui, sco, dco, spkts, dpkts, sbytes, dbytes, rate, srate, drate, attack, category, subcategory]
labels: [category, attack]
bytes: frame
# Argus's management records.
skip: { proto: [man] }
columns:
  soui: { role: identity }
  doui: { role: identity }
