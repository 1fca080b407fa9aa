# Zeek's conn log with the Stratosphere Laboratory's labels, as in IoT-23.
extends: zeek
signature: [id.orig_h, id.resp_h, conn_state, label, detailed_label|detailedlabel|det_label]
labels: [detailed_label, detailedlabel, det_label, label]
derive:
  label: CASE WHEN lower(source_label) = 'benign' OR label IS NULL THEN source_label ELSE label END
