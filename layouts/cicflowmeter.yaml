# CICFlowMeter: the three layouts of CICIDS2017, and CSE-CIC-IDS2018. Each measurement gets the name that the
# improved CICIDS2017 gives it, as do the flows of a capture.
signature: [flow_duration, flow_iat_mean, fwd_iat_mean]
bytes: payload
clock: { dates: day-first, cic_days: true }
columns:
  flow_duration: { name: duration, unit: microseconds }
  external_ip: { role: identity }
  # 2017
  min_packet_length: packet_length_min
  max_packet_length: packet_length_max
  cwe_flag_count: cwr_flag_count
  avg_fwd_segment_size: fwd_segment_size_avg
  avg_bwd_segment_size: bwd_segment_size_avg
  fwd_avg_bytes_bulk: fwd_bytes_bulk_avg
  fwd_avg_packets_bulk: fwd_packet_bulk_avg
  fwd_avg_bulk_rate: fwd_bulk_rate_avg
  bwd_avg_bytes_bulk: bwd_bytes_bulk_avg
  bwd_avg_packets_bulk: bwd_packet_bulk_avg
  bwd_avg_bulk_rate: bwd_bulk_rate_avg
  init_win_bytes_forward: fwd_init_win_bytes
  init_win_bytes_backward: bwd_init_win_bytes
  act_data_pkt_fwd: fwd_act_data_pkts
  min_seg_size_forward: fwd_seg_size_min
  # 2018
  fwd_pkt_len_max: fwd_packet_length_max
  fwd_pkt_len_min: fwd_packet_length_min
  fwd_pkt_len_mean: fwd_packet_length_mean
  fwd_pkt_len_std: fwd_packet_length_std
  bwd_pkt_len_max: bwd_packet_length_max
  bwd_pkt_len_min: bwd_packet_length_min
  bwd_pkt_len_mean: bwd_packet_length_mean
  bwd_pkt_len_std: bwd_packet_length_std
  flow_byts_s: flow_bytes_s
  flow_pkts_s: flow_packets_s
  fwd_iat_tot: fwd_iat_total
  bwd_iat_tot: bwd_iat_total
  fwd_header_len: fwd_header_length
  bwd_header_len: bwd_header_length
  fwd_pkts_s: fwd_packets_s
  bwd_pkts_s: bwd_packets_s
  pkt_len_min: packet_length_min
  pkt_len_max: packet_length_max
  pkt_len_mean: packet_length_mean
  pkt_len_std: packet_length_std
  pkt_len_var: packet_length_variance
  fin_flag_cnt: fin_flag_count
  syn_flag_cnt: syn_flag_count
  rst_flag_cnt: rst_flag_count
  psh_flag_cnt: psh_flag_count
  ack_flag_cnt: ack_flag_count
  urg_flag_cnt: urg_flag_count
  ece_flag_cnt: ece_flag_count
  pkt_size_avg: average_packet_size
  fwd_seg_size_avg: fwd_segment_size_avg
  bwd_seg_size_avg: bwd_segment_size_avg
  fwd_byts_b_avg: fwd_bytes_bulk_avg
  fwd_pkts_b_avg: fwd_packet_bulk_avg
  fwd_blk_rate_avg: fwd_bulk_rate_avg
  bwd_byts_b_avg: bwd_bytes_bulk_avg
  bwd_pkts_b_avg: bwd_packet_bulk_avg
  bwd_blk_rate_avg: bwd_bulk_rate_avg
  subflow_fwd_pkts: subflow_fwd_packets
  subflow_fwd_byts: subflow_fwd_bytes
  subflow_bwd_pkts: subflow_bwd_packets
  subflow_bwd_byts: subflow_bwd_bytes
  init_fwd_win_byts: fwd_init_win_bytes
  init_bwd_win_byts: bwd_init_win_bytes
