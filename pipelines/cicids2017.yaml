description: CICIDS2017 or CSE-CIC-IDS2018, by attack.
params:
  data: null # the folder of CSV files, in any of CICFlowMeter's layouts
  model: sieve
  seed: 0
  # auto is time if every row has one, and else stratified; see benchmark_split.
  split: { default: auto, choices: [auto, time, stratified, chronological, distinct] }
  shared_with: null # raw, to use only the columns that every file has
stages:
  raw:
    ingest: { from: "${data}" }
  flows:
    sql: { file: cicids2017/flows.sql }
  detector:
    train:
      on: flows
      model: ${model}
      seed: ${seed}
      shared_with: ${shared_with}
      settings:
        # Chosen on three splits in time of the training and validation rows.
        sieve: { novel_as: likeliest_attack, class_weights: 0.75, feature_share: 0.09, bins: 256, learning_rate: 0.1, rounds: 200 }
  scored:
    score: { on: flows, model: detector }
  metrics:
    evaluate: { on: scored }
  alerts:
    alerts: { on: scored }
