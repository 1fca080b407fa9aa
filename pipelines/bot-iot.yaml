description: Bot-IoT, by category.
params:
  data: null # the files of Bot-IoT or of NF-BoT-IoT
  model: sieve
  seed: 0
  # auto is time if every row has one, and else stratified; see benchmark_split.
  split: { default: auto, choices: [auto, time, stratified, chronological, distinct] }
  shared_with: null # raw, to use only the columns that every file has
stages:
  raw:
    ingest: { from: "${data}" }
  flows:
    sql: SELECT * FROM benchmark_split(raw, method => ${split}, seed => ${seed})
  detector:
    train:
      on: flows
      model: ${model}
      seed: ${seed}
      shared_with: ${shared_with}
      settings:
        # Chosen on validation rows. Exact durations tell these floods apart, which takes deep trees and fine bins.
        sieve:
          novel_as: likeliest_attack
          false_alarms: 0.02
          novelty_share: 0.05
          class_weights: 0.25
          weigh_copies: false
          bins: 4096
          depth: 14
          leaf_weight: 0.1
          feature_share: 1
          learning_rate: 0.4
          rounds: 200
          patience: 20
        hyperids: { xgboost_depth: 14, xgboost_feature_share: 1, xgboost_rate: 0.3 }
  scored:
    score: { on: flows, model: detector }
  metrics:
    evaluate: { on: scored }
  alerts:
    alerts: { on: scored }
