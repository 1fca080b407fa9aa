# UNSW-NB15: the raw files, which have no header, and the training and testing sets.
signature: [ct_state_ttl, ct_srv_src]
header: [
  srcip, sport, dstip, dsport, proto, state, dur, sbytes, dbytes, sttl, dttl, sloss, dloss, service, sload, dload, spkts,
  dpkts, swin, dwin, stcpb, dtcpb, smeansz, dmeansz, trans_depth, res_bdy_len, sjit, djit, stime, ltime, sintpkt, dintpkt,
  tcprtt, synack, ackdat, is_sm_ips_ports, ct_state_ttl, ct_flw_http_mthd, is_ftp_login, ct_ftp_cmd, ct_srv_src,
  ct_srv_dst, ct_dst_ltm, ct_src_ltm, ct_src_dport_ltm, ct_dst_sport_ltm, ct_dst_src_ltm, attack_cat, label]
labels: [attack_cat, label]
bytes: frame
columns:
  # The training and testing sets' names.
  smean: smeansz
  dmean: dmeansz
  response_body_len: res_bdy_len
  sinpkt: sintpkt
  dinpkt: dintpkt
derive:
  label: CASE WHEN label IS NULL AND TRY_CAST(source_label AS DOUBLE) = 0 THEN 'benign' WHEN label = 'Backdoors' THEN 'backdoor' ELSE label END
