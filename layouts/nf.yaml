# The NetFlow data sets of the University of Queensland, versions 1 to 3.
signature: [flow_duration_milliseconds, in_bytes]
labels: [attack, label]
bytes: ip
columns:
  flow_start_milliseconds: { name: ts, unit: milliseconds }
  flow_duration_milliseconds: { name: duration, unit: milliseconds }
